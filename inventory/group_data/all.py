"""Settings for every host. ~/.ssh/config applies too."""

ssh_user = "ops"
_sudo = True
