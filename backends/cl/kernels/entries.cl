// The elements of the lines along the middle axis of X [outer, LENGTH, INNER], and their order.

typedef struct {
    X_T value;
    int position;  // -1: none
} Entry;

// Where an element of a line lies, in a tensor whose lines have this length.
#define PLACE(line, position, length) (((line) / INNER * (length) + (position)) * INNER + (line) % INNER)

INLINE bool precedes(Entry a, Entry b) {
    const bool a_nan = a.value != a.value, b_nan = b.value != b.value;
    const bool ahead = (LARGEST ? a.value > b.value : a.value < b.value) | (a_nan & !b_nan);
    return ahead | (((a.value == b.value) | (a_nan & b_nan)) & (a.position < b.position));
}

INLINE Entry entry(PARAMETERS, uint line, int position) {
    const Entry found = {X[PLACE(line, position, LENGTH)], position};
    return found;
}
