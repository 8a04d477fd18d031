"""Hand-built nodes of ai.onnx.ml, as cases for differential.py and as seeds for the fuzzer."""

import itertools

import numpy as np
from differential import case
from onnx import numpy_helper

TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]

# Features and thresholds come from these few, so that ties are common.
ONE_UP = np.nextafter(np.float32(1), np.float32(2))
EDGES = np.float32([-np.inf, -2, -1e-45, -0.0, 0, 1e-45, 1, ONE_UP, 3, np.inf, np.nan])

random = np.random.default_rng(0)


def ml(op, *inputs, version=3, **options):
    options = {key: value for key, value in options.items() if value is not None}
    return case(f"ai.onnx.ml.{op}", *inputs, domain_version=version, **options)


def data(*shape):
    return random.normal(size=shape).astype(np.float32)


def floats(count):
    return data(count).tolist()


def words(*items):
    return np.array(items, object)


def grow(trees, splits, tests=TESTS[:1], features=5):
    """The nodes_* of opset 3 for random trees, and each leaf as (tree, node)."""
    rows, leaves = [], []
    for tree in range(trees):
        tips = [0]
        nodes = {}
        for count in range(1, 2 * splits, 2):
            split = tips.pop(random.integers(len(tips)))
            test = (random.choice(tests), random.integers(features), random.choice(EDGES))
            nodes[split] = (*test, random.integers(2), count, count + 1)
            tips += [count, count + 1]
        nodes |= dict.fromkeys(tips, ("LEAF", 0, 0.0, 0, 0, 0))
        rows += [(tree, node, *nodes[node]) for node in sorted(nodes)]
        leaves += [(tree, node) for node in sorted(tips)]
    names = "treeids nodeids modes featureids values missing_value_tracks_true"
    names += " truenodeids falsenodeids"
    columns = zip(names.split(), zip(*rows, strict=True), strict=True)
    return {f"nodes_{name}": np.array(column).tolist() for name, column in columns}, leaves


def weigh(kind, leaves, targets_of, draw=data):
    rows = [(tree, node, target) for tree, node in leaves for target in targets_of(tree)]
    columns = zip(["treeids", "nodeids", "ids"], zip(*rows, strict=True), strict=True)
    lists = {f"{kind}_{name}": list(map(int, column)) for name, column in columns}
    return lists | {f"{kind}_weights": draw(len(rows)).tolist()}


def regressor(trees, splits, targets=1, tests=TESTS[:1], targets_of=None):
    nodes, leaves = grow(trees, splits, tests)
    weights = weigh("target", leaves, targets_of or (lambda tree: [tree % targets]))
    return nodes | weights | {"n_targets": targets}


def rows(count, dtype=np.float32):
    return random.choice(EDGES, (count, 5)).astype(dtype)


def ensemble(tests, splits=6, targets=3, dtype=np.float32):
    """Two random trees, as opset 5 has them. Test 6 is membership."""
    nodes, _ = grow(2, splits)
    is_leaf = np.array(nodes["nodes_modes"]) == "LEAF"
    places = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    firsts = np.array(nodes["nodes_treeids"]) * (2 * splits + 1)
    modes = random.choice(tests, 2 * splits).astype(np.uint8)
    sets = [[*random.choice([-2, 0, 1, 3, 40], random.integers(1, 5)), np.nan] for _ in modes]
    members = [each for mode, items in zip(modes, sets, strict=True) if mode == 6 for each in items]
    attributes = {
        "n_targets": targets,
        "tree_roots": [0, splits],
        "nodes_modes": numpy_helper.from_array(modes),
        "nodes_splits": numpy_helper.from_array(random.choice(EDGES, 2 * splits).astype(dtype)),
        "leaf_targetids": random.integers(targets, size=is_leaf.sum()),
        "leaf_weights": numpy_helper.from_array(data(is_leaf.sum()).astype(dtype)),
        "membership_values": numpy_helper.from_array(dtype(members)) if members else None,
    }
    for name in ["nodes_featureids", "nodes_missing_value_tracks_true"]:
        attributes[name] = np.array(nodes[name])[~is_leaf]
    for side in ["true", "false"]:
        children = (firsts + nodes[f"nodes_{side}nodeids"])[~is_leaf]
        attributes[f"nodes_{side}nodeids"] = places[children]
        attributes[f"nodes_{side}leafs"] = is_leaf[children].astype(int)
    return attributes


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
STUMP_LEAVES = [(0, 1), (0, 2)]


def tree_regressors():
    op = "TreeEnsembleRegressor"
    for test in TESTS:
        yield ml(op, rows(40), **regressor(3, 4, tests=[test]), tolerance=0)
    for aggregate, targets in itertools.product(["SUM", "AVERAGE", "MIN", "MAX"], [1, 3]):
        options = {"aggregate_function": aggregate, "base_values": floats(targets)}
        yield ml(op, rows(9), **regressor(4, 3, targets, TESTS), **options, tolerance=0)
    for transform, targets in itertools.product(TRANSFORMS, [1, 3]):
        yield ml(op, rows(3), **regressor(2, 2, targets), post_transform=transform)
    yield ml(op, rows(20, np.float64), **regressor(3, 5, tests=TESTS))
    yield ml(op, rows(1), **regressor(2, 0))
    stump = STUMP | weigh("target", STUMP_LEAVES, lambda _: [0]) | {"n_targets": 1}
    halves = np.float64([[0.5], [0.5 + 1e-12], [0.1], [0.1 + 1e-12]])
    yield ml(op, halves, **stump)
    exact = {"nodes_values_as_tensor": numpy_helper.from_array(np.float64([0.1, 0, 0]))}
    yield ml(op, halves, **stump | {"nodes_values": None} | exact)
    yield ml(op, data(4, 1), **stump | {"target_weights": [0.2, 0.9]}, post_transform="PROBIT")
    for change, message in [
        ({"nodes_falsenodeids": [0, 0, 0]}, "cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_EQ", "LEAF"]}, "cycle"),
        ({"nodes_truenodeids": [3, 0, 0]}, "out of range: tree 0 has no node 3"),
        ({"nodes_truenodeids": [-1, 0, 0]}, "out of range"),
        ({"target_nodeids": [1, 7]}, "out of range"),
        ({"target_ids": [0, 1]}, "target_ids is 1"),
        ({"nodes_nodeids": [0, 1, 1], "nodes_falsenodeids": [1, 0, 0]}, "two nodes 1"),
        ({"nodes_featureids": [1, 0, 0]}, "read 2 features, but a row has 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids is -1"),
        ({"nodes_values": [0.5]}, "'nodes_values' has 1 entries, but must have 3"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, "no mode"),
        ({"base_values": [1.0, 2.0]}, "base_values"),
    ]:
        yield ml(op, data(2, 1), **stump | change, refused=message)


def tree_classifiers():
    def classifier(x, targets_of, **options):
        nodes, leaves = grow(3, 3)
        options = nodes | weigh("class", leaves, targets_of) | options
        return ml("TreeEnsembleClassifier", x, outputs=2, **options)

    three, two = {"classlabels_strings": ["a", "é", "c"]}, {"classlabels_int64s": [7, 5]}
    for transform in TRANSFORMS:
        options = {"post_transform": transform}
        yield classifier(rows(9), lambda _: range(3), **three, **options)
        yield classifier(rows(9), lambda tree: [tree], **three, **options, base_values=floats(3))
        yield classifier(rows(9), lambda _: [0], **two, **options)
        yield classifier(rows(9), lambda _: [0], **two, **options, base_values=[0.25])
        yield classifier(rows(9), lambda _: [1], **two, **options)
        yield classifier(rows(9), lambda _: [0], classlabels_int64s=[7], **options)
    yield classifier(rows(9), lambda _: range(3), **three, base_values=[0.5])
    yield classifier(random.integers(-3, 4, (9, 5)), lambda _: range(3), **three)
    yield classifier(rows(9, np.float64), lambda _: range(3), **three)
    # ONNX Runtime 1.26 alone takes shares of the votes for margins, and so gives [-s, s].
    x = np.float32([[0], [1]])
    shares = STUMP | two | weigh("class", STUMP_LEAVES, lambda _: [0])
    shares["class_weights"] = [0.5, 0.75]
    expected = [np.int64([7, 5]), np.float32([[0.5, 0.5], [0.25, 0.75]])]
    yield ml("TreeEnsembleClassifier", x, outputs=2, **shares, expected=expected)
    yield ml("TreeEnsembleClassifier", x, outputs=2, **shares, post_transform="LOGISTIC")
    # With a score for each of two classes, it answers 1 if the second is above 0, and else 0.
    both = STUMP | two | weigh("class", STUMP_LEAVES, lambda _: [0, 1])
    both["class_weights"] = [0.75, 0.25, 0.25, 0.75]
    expected = [np.int64([7, 5]), np.float32([[0.75, 0.25], [0.25, 0.75]])]
    yield ml("TreeEnsembleClassifier", x, outputs=2, **both, expected=expected)


def ensembles():
    for aggregate, dtype in itertools.product(range(4), [np.float32, np.float64]):
        options = ensemble(range(6), dtype=dtype) | {"aggregate_function": aggregate}
        yield ml("TreeEnsemble", rows(40, dtype), version=5, **options)
        # ONNX Runtime cuts a number to a whole one before it looks for it in a set.
        x = random.choice([-2, 0, 1, 2, 3, 40, np.nan], (40, 5)).astype(dtype)
        yield ml("TreeEnsemble", x, version=5, **ensemble([0, 6], dtype=dtype))
    # It also swaps SOFTMAX and LOGISTIC here, and applies neither to a lone score.
    for transform, targets in [(1, 3), (2, 3), (2, 1)]:
        x, options = rows(40), ensemble([0], targets=targets)
        powers = np.exp(ml("TreeEnsemble", x, version=5, **options).answer[0])
        options["expected"] = [powers / (powers.sum(1)[:, None] if transform == 1 else 1 + powers)]
        yield ml("TreeEnsemble", x, version=5, **options, post_transform=transform)
    for change, message in [
        ({"nodes_truenodeids": [1, 0], "nodes_trueleafs": [0, 0]}, "cycle"),
        ({"nodes_truenodeids": [2, 0], "nodes_trueleafs": [0, 1]}, "a child is 2"),
        ({"nodes_falsenodeids": [0, 4]}, "a leaf is 4"),
        ({"tree_roots": [2]}, "tree_roots is 2"),
        ({"membership_values": None}, "no set for node 0"),
    ]:
        yield ml("TreeEnsemble", rows(2), version=5, **ensemble([6], 1) | change, refused=message)
    yield ml("TreeEnsemble", rows(2), version=6, **ensemble([0]), refused="opset 6 of ai.onnx.ml")


def linear_models():
    x, labels = data(7, 4), {"classlabels_strings": ["a", "b", "c"]}
    for transform, width in itertools.product(TRANSFORMS, [1, 3]):
        options = {"coefficients": floats(4 * width), "intercepts": floats(width)}
        options["post_transform"] = transform
        yield ml("LinearRegressor", x, targets=width, **options)
        classes = labels if width == 3 else {"classlabels_ints": [4, 2]}
        yield ml("LinearClassifier", x, outputs=2, **options, **classes)
    yield ml("LinearRegressor", x[0], coefficients=floats(4))
    options = {"coefficients": floats(12), "intercepts": floats(3), **labels}
    yield ml("LinearClassifier", random.integers(-5, 5, (3, 4)), outputs=2, **options)
    yield ml("LinearRegressor", x, coefficients=floats(7), targets=2, refused="do not fill 2 rows")
    yield ml("LinearClassifier", x, outputs=2, coefficients=floats(4), refused="no class labels")


def machines():
    x = data(9, 4)
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        shared = {"kernel_type": kernel, "kernel_params": [0.3, 0.5, 3.0]}
        shared["support_vectors"] = floats(4 * 6)
        for one_class in [0, 1]:
            options = {"coefficients": floats(6), "rho": [0.1], "one_class": one_class}
            yield ml("SVMRegressor", x, n_supports=6, **shared, **options)
        for counts, has_odds in itertools.product([[2, 4], [1, 2, 1, 2]], [False, True]):
            k = len(counts)
            pairs = k * (k - 1) // 2
            options = {"coefficients": floats(6 * (k - 1)), "rho": floats(pairs)}
            options |= {"prob_a": floats(pairs), "prob_b": floats(pairs)} if has_odds else {}
            options |= {"vectors_per_class": counts, "classlabels_ints": [9, 3, 5, 1][:k]}
            yield ml("SVMClassifier", x, outputs=2, **shared, **options)
    yield ml("SVMClassifier", x, outputs=2, **shared, **options | {"rho": [0.5]}, refused="'rho'")
    plain = {"kernel_params": [0.0] * 3, "rho": [0.5]}
    yield ml("SVMRegressor", x, coefficients=floats(4), **plain)
    labels = {"classlabels_strings": ["a", "b", "c"], "post_transform": "SOFTMAX"}
    yield ml("SVMClassifier", x, outputs=2, coefficients=floats(12), **plain, **labels)
    far = {"support_vectors": [1e4, 1e4 + 1], "kernel_params": [1.0, 0.0, 0.0], "rho": [0.0]}
    far |= {"kernel_type": "RBF", "coefficients": [1.0, -1.0], "n_supports": 2}
    yield ml("SVMRegressor", np.float32([[1e4 + 0.25]]), **far)
    for metric in ["sqeuclidean", "euclidean"]:
        yield case("com.microsoft.CDist", x, data(3, 4), metric=metric)


def features():
    x, whole = data(3, 4), random.integers(-2, 3, (3, 4))
    for source in [x, x[0], whole, words("a", "b", "c", "d"), data(2, 3, 4)]:
        yield ml("ArrayFeatureExtractor", source, [[3], [0]])
    yield ml("ArrayFeatureExtractor", x, [4], refused="index 4")
    yield ml("Binarizer", x, threshold=0.5)
    holes = np.where(x > 0, x, np.nan)
    for fills in [floats(1), floats(4)]:
        yield ml("Imputer", holes, imputed_value_floats=fills, replaced_value_float=np.nan)
        yield ml("Imputer", whole.astype("f"), imputed_value_floats=fills)
        for source in [x, x.astype("d") + 1e6, whole]:
            yield ml("Scaler", source, offset=fills, scale=fills, tolerance=0)
    yield ml("Imputer", whole, imputed_value_int64s=[7, 8, 9, 10], replaced_value_int64=-1)
    yield ml(
        "Scaler", x[:, :1], offset=floats(4), scale=floats(4), forms=["fixed"], refused="4 ent"
    )
    for norm, source in itertools.product(
        ["MAX", "L1", "L2"], [x * np.float32([[1], [0], [1]]), x[0]]
    ):
        yield ml("Normalizer", source, norm=norm)
    yield ml("FeatureVectorizer", x, x, x, inputdimensions=[4, 2, 5])
    yield ml("FeatureVectorizer", whole[0], inputdimensions=[4])


def categories():
    keys = {"strings": ["a", "é", "", "a"], "int64s": [5, -1, 2**62, 5]}
    keys["floats"] = [0.5, 0.0, np.nan, 0.5]
    given = {"strings": words("é", "x", "", "a"), "int64s": np.int64([[2**62, 2**62 + 1, 5]])}
    given["floats"] = np.float32([0.5, -0.0, np.nan, 7])
    for source, target, version in itertools.product(keys, keys, [2, 4]):
        lists = {f"keys_{source}": keys[source], f"values_{target}": keys[target][::-1]}
        if version == 2 or source != target:
            yield ml("LabelEncoder", given[source], version=version, **lists)
    for source in [given["strings"], np.int64([0, 3, 4, -1])]:
        options = {"default_string": "?", "default_int64": 9}
        yield ml("LabelEncoder", source, version=1, classes_strings=keys["strings"], **options)
        yield ml("CategoryMapper", source, cats_strings=["a", "é", "a"], cats_int64s=[3, 4, 0])
    lists = {"keys_strings": ["a"], "values_int64s": [1, 2]}
    yield ml("LabelEncoder", words("a"), **lists, refused="1 keys, but 2 values")
    yield ml("OneHotEncoder", given["strings"].reshape(2, 2), cats_strings=["a", "é", ""])
    for source in [np.int64([3, 0, 1]), np.float32([3.5, np.nan, 0])]:
        yield ml("OneHotEncoder", source, cats_int64s=[0, 3])
    yield ml("OneHotEncoder", words("a", "x"), cats_strings=["a"], zeros=0, refused="'x' is not a")


def cases():
    families = [tree_regressors, tree_classifiers, ensembles, linear_models, machines]
    return [each for family in [*families, features, categories] for each in family()]
