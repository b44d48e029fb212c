"""Which faults strike a run, and when.

Each seed enables only some kinds. With all of them at once, every run would look alike, and a
fault that needs a quiet moment after it would never get one.
"""

from collections import Counter

from cloudsync.testing import Fault
from cloudsync.testing.faults import Reply

LATEST_LANDING = 12
"""Within the 15 s for which the manual says that a lost write is looked for."""
LATEST_CONDITIONAL_LANDING = 300
"""A write with a version check must be harmless whenever it lands."""

_PAGE = b"<html><head><title>Gateway</title></head><body><h1>Please wait</h1><br></body></html>"
_HTML = {"Content-Type": "text/html"}

REQUEST_FAULTS = (
    *("dropped before", "dropped after", "cut off", "HTML", "hung", "late", "late"),
    *("429 with a hint", "429", "5xx"),
)
UPSETS = ("outage", "crash")
MISHAPS = ("cancelled", "cancelled by anyio", "deadline")
FAULTS = (*dict.fromkeys(REQUEST_FAULTS), *UPSETS, *MISHAPS)


class Weather:
    def __init__(self, world):
        self._world = world
        self._rng = rng = world.rng
        self._faults = [name for name in REQUEST_FAULTS if rng.random() < 0.4]
        self._upsets = [name for name in (*UPSETS, *world.cloud.upsets) if rng.random() < 0.35]
        self._mishaps = [name for name in MISHAPS if rng.random() < 0.4]
        self._on_reads = rng.choice([0, 0.03, 0.15])
        self._on_writes = rng.choice([0.1, 0.3, 0.6])
        self._meddling = rng.choice([0, 0.05, 0.15])
        self._left = Counter(faults=rng.choice([4, 12, 24]), upsets=4, meddles=8, mishaps=6)
        self._outage = -1, None
        self._outage_has_struck = False

    @property
    def in_outage(self):
        return self._world.now < self._outage[0]

    def strike(self, request):
        world, rng, writes = self._world, self._rng, request.logged.writes
        if self.in_outage:
            request.fault = "outage"
            world.faults["outage"] += not self._outage_has_struck
            self._outage_has_struck = True
            return self._outage[1]
        # The worst moments are just after a request, so that is when things happen.
        if self._upsets and self._draw("upsets", 0.2 if writes else 0.01):
            world.soon(self._upset, rng.choice(self._upsets), request.process)
        if self._draw("meddles", self._meddling):
            world.work["tries by the stranger"] += 1
            world.soon(world.cloud.as_stranger, world.cloud.meddle)
        if self._faults and self._draw("faults", self._on_writes if writes else self._on_reads):
            request.fault = rng.choice(self._faults)
            world.faults[request.fault] += 1
            return self._fault(request)
        return None

    def mishap(self, call):
        """What befalls it at its caller's hands, if anything."""
        if call.cleans_up and self._draw("mishaps", 0.6):
            return self._rng.choice(MISHAPS)
        if self._mishaps and self._draw("mishaps", 0.25):
            return self._rng.choice(self._mishaps)
        return None

    def _draw(self, budget, chance):
        drawn = self._left[budget] > 0 and self._rng.random() < chance
        self._left[budget] -= drawn
        return drawn

    def _upset(self, name, process):
        world, rng = self._world, self._rng
        world.note(name)
        if name == "crash":
            world.crash(process)
        elif name == "outage":
            fault = rng.choice([Fault.drop_before(), Fault.reply(503, _PAGE, headers=_HTML)])
            self._outage = world.now + rng.choice([5, 40, 240]), fault
            self._outage_has_struck = False
        else:
            getattr(world.cloud, name)()

    def _fault(self, request):
        rng, refusal = self._rng, self._world.cloud.refusal
        acts = rng.random() < 0.5
        match request.fault:
            case "dropped before":
                return Fault.drop_before()
            case "dropped after":
                return Fault.drop_after()
            case "cut off":
                return Fault.cut_off()
            case "HTML":
                return Fault.reply(rng.choice([200, 502]), _PAGE, headers=_HTML, acts=acts)
            case "hung":
                return Fault.hang(acts=acts)
            case "late":
                answer = rng.choice(["drop", Reply(504, _PAGE, _HTML)])
                latest = LATEST_LANDING
                # If-Match only compares versions (ARM's contract), and a refusal makes no new one.
                if self._world.cloud.is_conditional(request) and not request.call.refusal:
                    latest = rng.choice([latest, 60, LATEST_CONDITIONAL_LANDING])
                return Fault("late", answer, rng.uniform(0.1, latest))
            case "429 with a hint":
                request.hint = rng.choice([1, 7, 45])
                return Fault.reply(429, refusal(429), headers={"Retry-After": str(request.hint)})
            case "429":
                return Fault.reply(429, refusal(429))
        status = rng.choice([500, 503, 504])
        return Fault.reply(status, refusal(status), acts=acts)
