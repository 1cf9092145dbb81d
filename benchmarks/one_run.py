"""Time one run on FetchPush-v4, with the settings given as JSON. Any commit can run it."""

import json
import resource
import sys
import time

import goalrl

WARMUP, SETTLING = 300, 200


def main(settings: dict) -> dict[str, float]:
    marks = {}

    def note(state: goalrl.run.LoopState) -> None:
        marks[state.steps] = time.time()

    run = goalrl.train("FetchPush-v4", warmup_steps=WARMUP, eval_every=None, progress=False, callback=note, **settings)
    settled, batch, rounds = WARMUP + SETTLING, run.replay.sample(run.agent.settings.batch_size), []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(20):
            run.agent.train(None, batch)
        rounds.append((time.perf_counter() - start) / 20)
    return {
        "step_ms": 1000 * (marks[run.steps] - marks[settled]) / (run.steps - settled),
        "update_ms": 1000 * min(rounds),
        "tenth_update_at": marks[WARMUP + 10],
        "peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


if __name__ == "__main__":
    print(json.dumps(main(json.loads(sys.argv[1]))))
