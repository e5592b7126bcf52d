"""Seeded random channels-first graphs give the same results with and without the optimizer."""

import pytest
from graphs import Graph, assert_same_results

import armnn_py as ann
from armnn_py import LayerType


class RandomGraph(Graph):
    """Each `_step_*` method makes a rank-4 float tensor from another."""

    def __init__(self, seed, length):
        super().__init__(seed)
        self.made = [self.input(*self.rng.integers(1, 5, 4).tolist())]
        steps = [getattr(self, name) for name in dir(self) if name.startswith("_step_")]
        steps += [self._step_convolution, self._step_arithmetic] * 3
        while len(self.made) <= length:
            x = self.made[-1] if self.rng.random() < 0.8 else self.pick(*self.made)
            y = self.pick(*steps)(x)
            if y.info.num_elements < 2000:
                self.made.append(y)
        self.finish(self.made[-1], self.pick(*self.made))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def axis(self):
        return self.pick(1, 1, -3, 0, 2, 3, -1)

    def _step_convolution(self, x):
        return self.conv(x, self.pick(1, 2, 4), self.pick(1, 3), stride_x=self.pick(1, 1, 2))

    def _step_depthwise(self, x):
        inputs = x, self.weights(1, 1, 2, x.shape[1]), self.weights(x.shape[1])
        return self.layer("DepthwiseConvolution2d", inputs, pad_left=1)

    def _step_transposed_convolution(self, x):
        shape = x.shape[0], 2, x.shape[2] + 1, 2 * x.shape[3]
        inputs = x, self.weights(2, x.shape[1], 2, 2)
        return self.layer(
            "TransposeConvolution2d", inputs, stride_x=2, output_shape_enabled=True, output_shape=shape
        )

    def _step_product(self, x):
        return self.layer("BatchMatMul", [x, self.weights(x.shape[3], 3)])

    def _step_arithmetic(self, x):
        stretched = [self.pick(1, 1, size) for size in x.shape][self.pick(0, 1, 1, 3, 4) :]
        others = [t for t in self.made if t.shape == x.shape]
        other = self.pick(self.pick(*others), self.weights(*stretched), self.weights(x.shape[1], 1, 1), None)
        operands = [x, other or self.input(*stretched)][:: self.pick(1, -1)]
        return self.binary(self.pick("Add", "Sub", "Mul", "Maximum", "Minimum"), *operands)

    def _step_activation(self, x):
        return self.activation(self.pick("ReLu", "BoundedReLu", "TanH", "Sigmoid"), x, 1.0, -1.0)

    def _step_normalization(self, x):
        if self.pick(0, 1):
            return self.batch_norm(x)
        return self.layer(self.pick("InstanceNormalization", "L2Normalization"), x, eps=0.5)

    def _step_pooling(self, x):
        kind = self.pick(ann.PoolingAlgorithm.Max, ann.PoolingAlgorithm.Average)
        return self.layer(
            "Pooling2d", x, pool_type=kind, pool_width=2, pool_height=1, pad_right=1, stride_x=1, stride_y=2
        )

    def _step_resize(self, x):
        return self.layer("Resize", x, target_width=3, target_height=5, method=self.pick(*ann.ResizeMethod))

    def _step_pad(self, x):
        pads = self.rng.integers(0, 2, (4, 2)) * [[0], [self.pick(0, 0, 1)], [1], [1]]
        return self.layer("Pad", x, pads, self.pick(0.0, 0.0, 1.0))

    def _step_transpose(self, x):
        return self.layer(
            self.pick("Transpose", "Permute"), x, self.pick(self.rng.permutation(4), (0, 2, 3, 1))
        )

    def _step_reshape(self, x):
        n, c, h, w = x.shape
        flat = self.activation("TanH", self.layer("Reshape", x, self.pick((n, c, h * w), (n, -1))))
        return self.layer("Reshape", flat, self.pick((n, c, w, h), (c, n, h, w), x.shape))

    def _step_concat(self, x):
        return self.layer(
            "Concat", [x, self.pick(self.weights(*x.shape), self.input(*x.shape), x)], self.axis()
        )

    def _step_split(self, x):
        axis = self.axis()
        d = ann.SplitterDescriptor.along(x.shape, axis, (1, x.shape[axis] - 1))
        parts = self.add_layer(LayerType.Splitter, x, d).outputs
        return self.pick(parts[0], self.layer("Concat", parts[::-1], axis))

    def _step_slice(self, x):
        if self.pick(0, 1):
            return self.layer("Slice", x, [size // 2 for size in x.shape], (1, -1, -1, 1))
        return self.layer("StridedSlice", x, (0, -1, 0), (9, 0, 9), (1, -1, 2), end_mask=2)

    def _step_reduce(self, x):
        operation = self.pick(ann.ReduceOperation.Mean, ann.ReduceOperation.Max)
        y = self.layer("Reduce", x, (self.axis(), self.axis()), self.pick(False, True), operation)
        return self.layer("Reshape", y, (*y.shape, 1, 1)[:4])

    def _step_along_an_axis(self, x):
        name, axis = self.pick("Softmax", "CumSum", "Gather", "Tile"), self.axis()
        if name == "Tile":
            return self.layer(name, x, (1, 2, 1, 3))
        return self.layer(name, [x, self.add_constant([-1, 0])] if name == "Gather" else x, axis=axis)


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_the_optimizer_keeps_results(first):
    for seed in range(first, first + 50):
        assert_same_results(RandomGraph(seed, 12), tolerance=1e-4)
