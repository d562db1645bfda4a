import re

from tests.support import jobs


def test_the_example_learns_with_every_sampler(tmp_path):
    example = jobs.ROOT / "examples/batch_samplers.py"
    done = jobs.run([example], ranks=2, cwd=tmp_path, env={"KELPDIST_DEVICE": "numpy"})
    steps, scores = zip(*re.findall(r"(\d+) steps, test accuracy (\S+)", done.stdout), strict=True)
    assert list(map(int, steps)) == [160, 160, 160, 10 + 23 + 50 + 109, 160, 8]
    assert min(map(float, scores[:5])) > 0.85
    assert "Warning" not in done.stderr
