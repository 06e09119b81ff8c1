"""Builds small made-up histories of a chaos run (requests, engines, commands, faults) to test its checker with."""

from chaos.checker.history import PROBE, STEADY_KEY, Arrival, Command, Engine, Fault, History, Request, Setting

OLD, NEW, END = "old", "new", 200
# So a partition must be noticed within 5 s, wrong answers within 9 s, and a silent engine within 12 s.
TIMERS = {"check_interval": 0.5, "check_timeout": 1.5, "watch_interval": 0.5, "recheck_interval": 2}
TIMERS |= {"stall_timeout": 3, "ssh_timeout": 5, "start_timeout": 30, "drain_timeout": 10}
BALANCERS = ["lb1", "lb2"]


class Story:
    """A history that a test adds to. Unless told otherwise, an engine answers through both balancers every second."""

    def __init__(self, replicas=2):
        self.replicas, self.requests, self.engines, self.commands, self.faults = replicas, [], [], [], []
        self.command("deploy", 0, 5, calm=True)

    def engine(self, host, start=0, end=END, image=OLD, port=20000, silent=(0, 0), wrong=(0, 0), probed=True):
        """Add an engine that is probed after a second, and serves from the next one, but not while it is `silent`."""
        self.engines.append(engine := Engine(host, port, image, "gemma", start, end, []))
        if probed:
            engine.arrivals.append(Arrival(start + 1, PROBE, wrong[0] <= start + 1 < wrong[1]))
        for second in range(start + 2, end):
            for balancer in BALANCERS if not silent[0] <= second < silent[1] else ():
                self.request(second, balancer, engine, wrong=wrong[0] <= second < wrong[1])
        return engine

    def request(self, at, balancer="lb1", engine=None, error="", status=200, key=STEADY_KEY, wrong=False, seconds=0.1):
        name = f"r{len(self.requests)}"
        self.requests.append(Request(name, "gemma", balancer, key, at, at + seconds, status, error))
        if engine:
            engine.arrivals.append(Arrival(at, name, wrong))

    def command(self, verb, start, end, status=0, image=OLD, keys=(), replicas=None, **rest):
        asked = {"gemma": replicas or self.replicas}, {"gemma": image}, [STEADY_KEY, *keys]
        self.commands.append(Command(verb, start, end, end + 2, status, *asked, **rest))

    def fault(self, kind, start, end=None, host="", **rest):
        self.faults.append(Fault(kind, start, start + 0.1, end or start + 0.1, host, **rest))

    def finish(self, status=0, **rest):
        self.command("deploy", END - 20, END - 16, status, calm=True)
        self.command("plan", END - 13, END - 12, calm=True)
        self.command("status", END - 8, END - 5, calm=True, **rest)

    def history(self):
        for engine in self.engines:
            engine.arrivals.sort()
        setting = Setting(BALANCERS, {"gemma": "a/model"}, 1, TIMERS)
        requests = sorted(self.requests, key=lambda request: request.sent)
        return History(setting, requests, self.engines, sorted(self.commands, key=lambda c: c.start), self.faults)

    def told(self, rule):
        """Return what one rule finds, as one text."""
        return "\n".join(violation.what for violation in rule.check(self.history()))
