"""Sets the SSH user and sudo that pyinfra uses on every host. ~/.ssh/config applies too."""

ssh_user = "ops"
_sudo = True
