// Greedy non-maximum suppression. A work-item takes one row of ORDER. Boxes are ymin, xmin, ymax, xmax.

INLINE float overlap(global const float *a, global const float *b) {
    const float a_area = (a[2] - a[0]) * (a[3] - a[1]), b_area = (b[2] - b[0]) * (b[3] - b[1]);
    if (a_area <= 0 || b_area <= 0) return 0;
    const float height = COMBINE_min(a[2], b[2]) - COMBINE_max(a[0], b[0]);
    const float width = COMBINE_min(a[3], b[3]) - COMBINE_max(a[1], b[1]);
    const float common = COMBINE_max(height, 0.0f) * COMBINE_max(width, 0.0f);
    return divide(common, a_area + b_area - common);
}

KERNEL run(KERNEL_PARAMETERS) {
    const uint set = ITEM_ID;
    if (set >= ITEMS) return;
    global const float *boxes = BOXES + set / SETS_AN_IMAGE * COUNT * 4;
    global int *kept = OUT + set * MOST;
    int count = 0;
    for (int i = 0; i < COUNT && count < MOST; i++) {
        const int box = ORDER[set * COUNT + i];
        const float score = SCORES[set * COUNT + box];
        if (score <= LEAST) break;
        bool keep = score > LEAST;  // NaN comes first, and does not pass
        for (int j = 0; j < count && keep; j++) keep = !(overlap(boxes + 4 * kept[j], boxes + 4 * box) > THRESHOLD);
        if (keep) kept[count++] = box;
    }
    while (count < MOST) kept[count++] = -1;
}
