/* Runs a command buffer once for each iteration of a loop. Between two iterations it moves some of
 * the buffer's words on, in place, and in the end it moves them back. */

typedef struct {
    word *at;
    word step;
} MovingWord;

word KERNEL(const word *args) {
    const word count = args[0], *commands = (const word *)args[1];
    const MovingWord *const moving = (const MovingWord *)args[2], *const end = moving + args[3];
    word *stopped_at = (word *)args[4];
    word done = 0, failed = 0;
    for (; done < count && !(failed = run_commands(commands)); done++)
        for (const MovingWord *m = moving; m < end; m++) *m->at += m->step;
    for (const MovingWord *m = moving; m < end; m++) *m->at -= done * m->step;
    stopped_at[0] = done;
    stopped_at[1] = failed - 1;
    return failed != 0;
}
