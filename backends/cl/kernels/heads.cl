// What the kernels for softmax(Q K^T) V share. Each matrix has Q [M, DEPTH], K [KEYS, DEPTH] and
// V [KEYS, COLUMNS]; the first PAST keys and values lie elsewhere. `score` finishes a sum of the first product.
//
// Keys come in blocks. A row keeps its largest score so far, and its sums fade when that grows.

#define LOG2_E 1.44269504f
#define ROW_OF(tensor, key) (tensor + tensor##_MATRIX(matrix) + (key) * tensor##_STEP)
#ifdef PAST
#define K_ROW(key) ((key) < PAST ? ROW_OF(PAST_K, key) : ROW_OF(K, (key) - PAST))
#define V_ROW(key) ((key) < PAST ? ROW_OF(PAST_V, key) : ROW_OF(V, (key) - PAST))
#else
#define K_ROW(key) ROW_OF(K, key)
#define V_ROW(key) ROW_OF(V, key)
#endif

// A query sees the keys from the first until the end.
#ifdef QUERY_OFFSET
#define FIRST_SEEN(query) (WINDOW ? max((query) + QUERY_OFFSET - WINDOW + 1, 0) : 0)
#define END_SEEN(query) (CAUSAL ? min((query) + QUERY_OFFSET + 1, KEYS) : KEYS)
#else
#define FIRST_SEEN(query) 0
#define END_SEEN(query) KEYS
#endif

// Queries beyond the last repeat it.
INLINE float visible_score(PARAMETERS, uint matrix, int query, int key, float sum) {
    query = min(query, M - 1);
    const float value = BETA * score(ARGUMENTS, matrix * M + query, min(key, KEYS - 1), sum);
    return key >= FIRST_SEEN(query) && key < END_SEEN(query) ? value : -INFINITY;
}

// A row's total is NaN or 0 just where all of its weights would be NaN.
#define UNLESS_BLIND(total, result) (GUARDED && !((total) > 0) ? 0 : (result))

// What is taken from scores before their power: a row that has seen nothing yet must not become NaN.
INLINE float shift_for(float largest) { return largest == -INFINITY ? 0 : largest; }
