import asyncio
import random
import subprocess
import time

import psutil

from tercet.server.cli.running import in_order
from tests.live_server import TERCET
from tests.tiny import tiny_checkpoint


def test_results_keep_their_order_and_only_a_few_are_held():
    turns, taken, held = random.Random(0), [], []

    async def job(number):
        for _ in range(turns.randrange(20)):
            await asyncio.sleep(0)
        return number

    def jobs():
        for number in range(500):
            held.append(number + 1 - len(taken))
            yield job(number)

    asyncio.run(in_order(jobs(), 8, taken.append))
    assert (taken, max(held)) == (list(range(500)), 8)


def test_a_run_that_is_told_to_end_leaves_no_file_and_no_process(tmp_path):
    (source := tmp_path / "texts.txt").write_text("w5 w6 w7\n" * 200_000)
    command = [*TERCET, "generate", tiny_checkpoint("llama"), "--input", source, "--output", tmp_path / "out.txt"]
    with subprocess.Popen([*command, "--device", "cpu", "--max-tokens", "8"], stderr=subprocess.PIPE) as process:
        while process.poll() is None and not any(part.stat().st_size for part in tmp_path.glob("*.part")):
            time.sleep(0.05)
        (engine,) = psutil.Process(process.pid).children()
        process.terminate()
        assert b"Traceback" not in process.communicate(timeout=120)[1]
    assert (process.returncode, list(tmp_path.iterdir()), engine.is_running()) == (130, [source], False)
