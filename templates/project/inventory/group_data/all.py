"""How pyinfra reaches every host. ~/.ssh/config applies too, bastions included."""

# ssh_user = "ops"
# ssh_key = "~/.ssh/id_ed25519"

_sudo = True  # the user needs sudo on every host
