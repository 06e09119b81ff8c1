"""Your hosts, as a plain pyinfra inventory."""

from gaudi_fleet import use_fleet

use_fleet("prod.yaml")  # the fleet file, beside this one

# The hosts with Gaudi 2 cards. Any further list is a group, which a service's `hosts` can name.
gaudi = ["gaudi01.example.com", "gaudi02.example.com"]

# HAProxy runs on these, and clients connect to them. A Gaudi host may be a balancer too.
balancers = ["lb1.example.com"]
