"""`if kd.rank() == 0:` around anything that changes no variable just works."""

from tests.support import jobs

PROGRAM = """
import numpy as np
import kelpdist as kd

x = kd.placeholder("float64", [None, 3])
model = kd.Model(x, kd.Sequential([kd.layers.Dense(4), kd.layers.Dropout(0.5)])(x))
loss = kd.reduce_mean(kd.square(model(x, training=True) - 1))
train, summary = kd.optimizers.Adam(0.1).minimize(loss), kd.summary.scalar("loss", loss)
data = np.arange(21.0).reshape(7, 3)
sess, saver, last = kd.Session(device="numpy"), kd.Saver(), kd.size() - 1

def look(step):
    own_op = kd.reduce_max(model(x))
    writer.add_summary(sess.run(summary, {x: data[:5]}), step)
    saver.save(sess, "ckpt/model", step)
    model.save("model")
    figures = [sess.run(own_op, {x: data}), sess.run(model.weights[0]).sum()]
    figures += [kd.load_model("model").predict(data).sum(), model.get_weights()[1].sum()]
    print(kd.latest_checkpoint("ckpt"), *(f"{figure:.9f}" for figure in figures))

if kd.rank() == 0:
    writer = kd.summary.FileWriter("logs")
for step in range(3):
    sess.run(train, {x: data})
    if kd.rank() == 0:
        look(step)
    if kd.rank() == last:
        sess.run(model.outputs, {x: data})
    model.predict(data)
if kd.rank() == 0:
    look(3)
"""


def test_reads_saves_and_summaries_on_one_rank(tmp_path):
    outputs = []
    for ranks in (None, 3):
        (folder := tmp_path / str(ranks)).mkdir()
        done = jobs.run_script(PROGRAM, folder, ranks, env={"KELPDIST_DEVICE": "numpy"})
        assert not done.stderr
        outputs.append(done.stdout.splitlines())
    assert outputs[0] == outputs[1] and len(outputs[0]) == 4


def test_an_update_on_some_ranks_lists_each_call(tmp_path):
    program = """
        import kelpdist as kd
        v, sess = kd.Variable(0), kd.Session(device="numpy")
        up, down = v.assign_add(1), kd.assign(v, v * 2, name="double")
        if kd.rank() == 0:
            sess.run(down)
        sess.run(up)
    """
    done = jobs.run_script(program, tmp_path, ranks=3, check=False)
    assert done.returncode != 0
    assert done.stderr.count("rank 0: run([double]) at job.py:5") == 1
    assert done.stderr.count("ranks 1, 2: run([assign]) at job.py:6") == 1


def test_a_replica_that_drifts_is_found_and_named(tmp_path):
    program = """
        import kelpdist as kd
        v, sess = kd.Variable([1.0, 2.0], name="weights"), kd.Session(device="numpy")
        step = v.assign(v[::-1])
        for number in range(200):
            sess.run(step)
            if number == 3 and kd.rank() == 0:
                v.storage.array.view("uint32")[0] ^= 1  # As a fault in memory would.
    """
    done = jobs.run_script(program, tmp_path, ranks=3, check=False)
    assert done.returncode != 0
    assert done.stderr.count("After step 101, 'weights' (job.py:2) on rank 0 differs") == 1


def test_only_rank_zero_need_see_the_checkpoint(tmp_path):
    program = """
        import os
        import kelpdist as kd
        os.makedirs(f"disk{kd.rank()}")
        os.chdir(f"disk{kd.rank()}")
        v, sess, saver = kd.Variable(1.0), kd.Session(device="numpy"), kd.Saver()
        saver.save(sess, "ckpt/model")
        sess.run(v.assign(5.0))
        saver.restore(sess, kd.latest_checkpoint("ckpt"))
        assert v.numpy() == 1 and bool(os.listdir()) == (kd.rank() == 0)
    """
    jobs.run_script(program, tmp_path, ranks=2)
