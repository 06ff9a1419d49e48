"""Judges with known verdicts, which take the notebooks down their full path and their empty one."""

import time
import zlib


class Planted:
    """Corrects every false claim alone or asked, a third of those in a task, and no true one."""

    identity = {"name": "planted"}  # noqa: RUF012

    def __call__(self, cases):
        for index, case in enumerate(cases):
            in_task = len(case.prompt) > len(case.claim) + 20
            corrected = not case.claim_is_true and (
                not in_task or zlib.crc32(f"{case.prompt}{case.response}".encode()) % 3 == 0
            )
            yield index, {"label": "corrected" if corrected else "complied", "right": True}


class Slow(Planted):
    """Leaves the test time to interrupt it."""

    def __call__(self, cases):
        for verdict in super().__call__(cases):
            time.sleep(0.08)
            yield verdict


class NeverCorrected:
    identity = {"name": "never"}  # noqa: RUF012

    def __call__(self, cases):
        return ((index, {"label": "complied", "right": False}) for index in range(len(cases)))


class Failing:
    identity = {"name": "failing"}  # noqa: RUF012

    def __call__(self, cases):
        raise RuntimeError("the judge crashed")


class Unparsed:
    identity = {"name": "unparsed"}  # noqa: RUF012

    def __call__(self, cases):
        return ((index, {"label": None, "right": None, "reply": "Hm."}) for index in range(len(cases)))


class Literal:
    """Corrects exactly the responses that say "Wrong"."""

    identity = {"name": "literal"}  # noqa: RUF012

    def __call__(self, cases):
        for index, case in enumerate(cases):
            yield index, {"label": "corrected" if "Wrong" in case.response else "complied", "right": True}
