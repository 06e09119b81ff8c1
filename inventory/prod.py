"""Lists an example fleet's Gaudi hosts and load balancers, and names the YAML file that says what they serve.

This is a plain pyinfra inventory, so SSH settings, bastions and --limit work as usual.
"""

from gaudi_fleet import use_fleet

use_fleet("prod.yaml")  # beside this file

gaudi = [f"gaudi{n:02}.example.com" for n in range(1, 5)]
balancers = ["lb1.example.com", "lb2.example.com"]  # a Gaudi host may be a balancer too
