"""A fake server for the tests of `gaudi-fleet bench`. It computes each round's timings, so no real time passes."""

from dataclasses import dataclass, field

from gaudi_fleet.agent.probes.load import LoadRound, Sample
from gaudi_fleet.bench.model import BenchTarget, Settings
from gaudi_fleet.bench.sweep import Sweep

TEMPLATE = 20  # tokens


@dataclass
class FakeServer:
    """Serves `slots` streams at once, each at `pace` tokens a second after a tenth of a second. The rest queue."""

    slots: int = 16
    pace: float = 50
    context: int = 40_000
    truncates: bool = False
    cold_rounds: int = 1  # of each shape, which take a minute longer
    dies_after: int = 10_000  # rounds
    client_gives_out: int = 10_000  # streams
    loads: list = field(default_factory=list)

    def __call__(self, load):
        self.loads.append(load)
        read = TEMPLATE + round(1.25 * load.words)
        if len(self.loads) > self.dies_after:
            return LoadRound((Sample(error="no connection"),) * load.streams, 0.001)
        if read + load.tokens > self.context and not self.truncates:
            return LoadRound((Sample(error="HTTP 400: too long", status=400),) * load.streams, 0.001)
        compiling, decoding = 60 * (self.loads.count(load) <= self.cold_rounds), (load.tokens - 1) / self.pace
        firsts = [compiling + 0.1 + n // self.slots * (0.1 + decoding) for n in range(load.streams)]
        samples = tuple(Sample(0, first, first + decoding, load.tokens, min(read, self.context), 0) for first in firsts)
        return LoadRound(samples, samples[-1].last, busy=float(load.streams >= self.client_gives_out))


class Unwatched:
    def step(self, what, share_done):
        assert 0 <= share_done <= 1

    def save(self, results):
        pass


def sweep(server, model="smol", declared=None, **settings):
    return Sweep(server, BenchTarget("paper", model, declared), Settings(**settings), Unwatched())


def swept(server, **options):
    done = sweep(server, **options)
    done.run()
    return done.results
