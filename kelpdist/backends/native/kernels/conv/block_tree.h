/* The order in which the kernel's gradient is summed: the tree of graph/sum_tree.py, continued
 * within each leaf by halving its units (lines or tiles) until they fit a block.
 *
 * The top levels are cut into subtrees for the threads. A subtree has a stack of whole gradients,
 * one for each first half that waits for its second. */
typedef struct {
    word units, row, leaf, block; /* All count units. */
    word levels, height;          /* Those above the subtrees, and the places of each one's stack. */
    word size;                    /* The elements of a gradient. */
    T *total, *stacks;            /* The first subtree's stack begins with `total`. */
} BlockTree;

/* A block's gradient goes to `place` of the subtree's stack. It completes the `finished` sums
 * below that, which are added to it from the top down, and the lowest is replaced by the result. */
typedef struct {
    const BlockTree *tree;
    word subtree;
    Range units;
    word place, finished;
} Block;

typedef void BlockFunction(const void *job, const Block *block);

INLINE word subtrees_in(const BlockTree *tree) { return (word)1 << tree->levels; }

INLINE T *stack_at(const BlockTree *tree, word subtree, word place) {
    const word number = subtree * tree->height + place;
    return number ? tree->stacks + (number - 1) * tree->size : tree->total;
}

INLINE word middle_of(const BlockTree *tree, Range units) {
    const word count = units.end - units.first, unit = count > tree->leaf ? tree->row : 1;
    return units.first + CEILING(count / unit, 2) * unit;
}

OUTLINED void visit_blocks(Block node, BlockFunction *work, const void *job) {
    if (node.units.end - node.units.first <= SMALLER(node.tree->leaf, node.tree->block))
        return work(job, &node);
    Block first = node, second = node;
    first.units.end = second.units.first = middle_of(node.tree, node.units);
    first.finished = 0, second.place++, second.finished++;
    visit_blocks(first, work, job);
    visit_blocks(second, work, job);
}

static void sum_subtree(const BlockTree *tree, word subtree, BlockFunction *work, const void *job) {
    Range units = {0, tree->units};
    for (word level = tree->levels; level--;)
        if (subtree >> level & 1) units.first = middle_of(tree, units);
        else units.end = middle_of(tree, units);
    visit_blocks((Block){tree, subtree, units, 0, 0}, work, job);
}

OUTLINED void add_to(T *first, const T *second, word count) {
    INDEPENDENT for (word i = 0; i < count; i++) first[i] += second[i];
}

enum { ADDED_AT_ONCE = 2048 };

static void add_top_levels(const void *job, word task, word thread) {
    const BlockTree *tree = job;
    const word at = task * ADDED_AT_ONCE, count = SMALLER(ADDED_AT_ONCE, tree->size - at);
    for (word apart = 1; apart < subtrees_in(tree); apart *= 2)
        for (word first = 0; first < subtrees_in(tree); first += 2 * apart)
            add_to(stack_at(tree, first, 0) + at, stack_at(tree, first + apart, 0) + at, count);
}

INLINE void add_subtrees(ThreadPool pool, const BlockTree *tree) {
    if (tree->levels) parallel_for(pool, CEILING(tree->size, ADDED_AT_ONCE), add_top_levels, tree);
}
