"""Pipelines of scikit-learn, XGBoost, LightGBM and CatBoost, exported as their users do.

EXPORTS maps a name to a function, which trains a model and returns its ONNX form and some inputs.
"""

import tempfile
from functools import partial
from unittest import mock

import catboost
import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import skl2onnx
import xgboost
from onnxmltools.convert.common import data_types as tool_types
from onnxmltools.convert.lightgbm.operator_converters.LightGbm import convert_lightgbm
from onnxmltools.convert.xgboost.operator_converters.XGBoost import convert_xgboost
from skl2onnx.common import data_types, shape_calculator
from sklearn.base import is_classifier
from sklearn.pipeline import make_pipeline as chain
from sklearn.utils import all_estimators

ESTIMATORS = dict(all_estimators())
NAMES = np.array(["owl", "cat", "émeu", "dog"])
EXPORTS = {}


def make(name, *args, **options):
    estimator = ESTIMATORS[name](*args, **options)
    if "random_state" in estimator.get_params(deep=False):
        estimator.set_params(random_state=0)
    return estimator


def table(target, rows=240, columns=6, missing=0.0, dtype=np.float32):
    """Positive features, of which the first two are whole numbers, and a target of some kind."""
    random = np.random.default_rng(0)
    x = random.uniform(0.1, 4, (rows, columns))
    x[:, :2] = np.ceil(x[:, :2])
    real = x[:, 0] * x[:, 2] + 2 * np.sin(2 * x[:, 3]) + x[:, 4] + random.uniform(2, 3, rows)
    ranks = real.argsort().argsort()
    y = {
        "real": real,
        "reals": np.c_[real, x[:, 1] - real],
        "two": ranks * 2 // rows,
        "signs": ranks * 2 // rows * 2 - 1,
        "yes": ranks >= rows // 2,
        "four": ranks * 4 // rows,
        "tens": ranks * 3 // rows * 10 + 10,
        "two_names": NAMES[ranks * 2 // rows],
        "names": NAMES[ranks * 4 // rows],
        "tags": np.c_[ranks * 2 // rows, x[:, 1] > 2, x[:, 5] > 1],
    }[target]
    if missing:
        x[random.random(x.shape) < missing] = np.nan
    return x.astype(dtype), y


def make_attribute(key, value, *more, made=onnx.helper.make_attribute, **options):
    """skl2onnx puts False in this list of integers, which protobuf 7 refuses."""
    value = list(map(int, value)) if key == "nodes_missing_value_tracks_true" else value
    return made(key, value, *more, **options)


@mock.patch("onnx.helper.make_attribute", make_attribute)
def from_sklearn(estimator, target, options=None, opset=None, **shape):
    x, y = table(target, **shape)
    estimator.fit(x[:160], y[:160])
    return skl2onnx.to_onnx(estimator, x[:1], options=options, target_opset=opset), {"X": x[140:]}


def add(name, estimator, targets, **options):
    for target in targets.split():
        EXPORTS[f"{name}-{target}"] = lambda t=target: from_sklearn(estimator(), t, **options)


def add_each(names, targets, suffix="", export=None, **options):
    for name in names.split():
        add(name + suffix, partial(make, name, **options), targets, **(export or {}))


# ---- Every estimator that skl2onnx converts, with its defaults ----------------------------------

CLASSES = "two tens two_names names"

add_each(
    """AdaBoostClassifier BaggingClassifier BernoulliNB CalibratedClassifierCV CategoricalNB
    ComplementNB DecisionTreeClassifier ExtraTreeClassifier ExtraTreesClassifier
    GaussianNB GradientBoostingClassifier HistGradientBoostingClassifier KNeighborsClassifier
    LinearDiscriminantAnalysis LinearSVC LogisticRegression LogisticRegressionCV MLPClassifier
    MultinomialNB NuSVC PassiveAggressiveClassifier Perceptron QuadraticDiscriminantAnalysis
    RandomForestClassifier RidgeClassifier RidgeClassifierCV SGDClassifier SVC""",
    CLASSES,
)
add_each(
    """AdaBoostRegressor ARDRegression BaggingRegressor BayesianRidge DecisionTreeRegressor
    ElasticNet ElasticNetCV ExtraTreeRegressor ExtraTreesRegressor GammaRegressor
    GaussianProcessRegressor GradientBoostingRegressor HistGradientBoostingRegressor HuberRegressor
    KNeighborsRegressor Lars LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression
    LinearSVR MLPRegressor NuSVR OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV
    PassiveAggressiveRegressor PLSRegression PoissonRegressor QuantileRegressor RANSACRegressor
    RandomForestRegressor Ridge RidgeCV SGDRegressor SVR TheilSenRegressor TweedieRegressor""",
    "real",
)
add_each(
    """DecisionTreeRegressor ExtraTreesRegressor KNeighborsRegressor LinearRegression MLPRegressor
    MultiTaskElasticNet MultiTaskLasso PLSRegression RandomForestRegressor Ridge""",
    "reals",
)
add_each(
    """BayesianGaussianMixture Binarizer FunctionTransformer GaussianMixture
    IncrementalPCA KMeans KNeighborsTransformer
    MaxAbsScaler MiniBatchKMeans MinMaxScaler NeighborhoodComponentsAnalysis Normalizer OneClassSVM
    PCA PolynomialFeatures PowerTransformer RobustScaler
    SelectFdr SelectFpr SelectFwe SelectKBest SGDOneClassSVM StandardScaler
    TargetEncoder TfidfTransformer TruncatedSVD VarianceThreshold""",
    "two",
)

# ---- Their options, and the exporter's ----------------------------------------------------------

TREES = ["DecisionTree", "ExtraTrees", "RandomForest", "GradientBoosting", "HistGradientBoosting"]
TREE_CLASSIFIERS = " ".join(name + "Classifier" for name in TREES)
TREE_REGRESSORS = " ".join(name + "Regressor" for name in TREES)
LINEAR = "LogisticRegression LinearSVC SGDClassifier RidgeClassifier"
FORESTS = "DecisionTreeClassifier RandomForestClassifier"

add_each(f"{TREE_CLASSIFIERS} {LINEAR} SVC", "signs yes")
for suffix, export in {
    "-no_map": {"options": {"zipmap": False}},
    "-integers": {"dtype": np.int64},
    "-opset_12": {"opset": {"": 12, "ai.onnx.ml": 1}},
}.items():
    add_each(
        f"{TREE_CLASSIFIERS} LogisticRegression SGDClassifier SVC", "two names", suffix, export
    )
    if "options" not in export:
        add_each(f"{TREE_REGRESSORS} Ridge SVR StandardScaler Normalizer", "real", suffix, export)
doubles = {"dtype": np.float64, "options": {"zipmap": False}}
add_each("LogisticRegression GaussianNB SGDClassifier", "two names", "-doubles", doubles)
add_each("Ridge StandardScaler Normalizer", "real", "-doubles", {"dtype": np.float64})
for option in [{"zipmap": "columns"}, {"nocl": True, "zipmap": False}]:
    add_each("LogisticRegression", "two names", f"-{min(option)}", {"options": option})
add_each(
    "LogisticRegression RandomForestClassifier",
    "tens names",
    "-class_labels",
    {"options": {"zipmap": False, "output_class_labels": True}},
)
add_each(
    "GradientBoostingClassifier HistGradientBoostingClassifier LogisticRegression LinearSVC SVC",
    "two four",
    "-raw",
    {"options": {"raw_scores": True}},
)
add_each(FORESTS, "two", "-leaves", {"options": {"decision_leaf": True, "zipmap": False}})
add_each(FORESTS, "two", "-paths", {"options": {"decision_path": True, "zipmap": False}})
add_each(
    f"{FORESTS} KNeighborsClassifier MLPClassifier", "tags", "", {"options": {"zipmap": False}}
)
add_each(f"{FORESTS} HistGradientBoostingClassifier", "two four", "-missing", {"missing": 0.2})
add_each(
    "RandomForestRegressor HistGradientBoostingRegressor", "real", "-missing", {"missing": 0.2}
)
add_each("DecisionTreeClassifier GradientBoostingClassifier", "two four", "-stumps", max_depth=1)
add_each("DecisionTreeRegressor", "real", "-stump", max_depth=1)
add_each("DecisionTreeRegressor", "real", "-leaf", min_samples_split=1000)
add_each("DecisionTreeClassifier", "two four", "-leaf", min_samples_split=1000)
add_each("GradientBoostingClassifier", "two four", "-zero", init="zero")
add_each("HistGradientBoostingRegressor", "real", "-poisson", loss="poisson")
for kernel in ["linear", "poly", "rbf", "sigmoid"]:
    add_each("SVC", "two names", f"-{kernel}", kernel=kernel, coef0=0.5, gamma=0.02)
    add_each("SVC", "two names", f"-{kernel}-odds", kernel=kernel, gamma=0.02, probability=True)
    add_each("SVR", "real", f"-{kernel}", kernel=kernel, gamma=0.02)
add_each("SVC", "two", "-ovo", decision_function_shape="ovo")
add_each("SVC", "four", "-ties", break_ties=True)
for loss in ["log_loss", "modified_huber"]:
    add_each("SGDClassifier", "two names", f"-{loss}", loss=loss)
add_each("LogisticRegression", "two", "-liblinear", solver="liblinear", fit_intercept=False)
add_each("CalibratedClassifierCV", "two four", "-isotonic", method="isotonic")
add_each("KNeighborsClassifier KNeighborsRegressor", "four", "-distance", weights="distance")
add_each("KNeighborsRegressor", "real", "-cdist", {"options": {"optim": "cdist"}})
add_each("IsolationForest", "two", "", {"opset": {"": 18, "ai.onnx.ml": 3}}, n_estimators=10)
add_each("KernelPCA", "two", n_components=3, kernel="rbf")
add_each("RandomTreesEmbedding", "two", sparse_output=False, n_estimators=5)
add_each("LocalOutlierFactor", "two", novelty=True)
add_each("GaussianRandomProjection", "two", n_components=3)
add_each("GaussianMixture", "two", "-three", n_components=3)
add_each("QuantileTransformer", "two", n_quantiles=10)
for norm in ["l1", "max"]:
    add_each("Normalizer", "two", f"-{norm}", norm=norm)
for encode in ["ordinal", "onehot-dense"]:
    add_each("KBinsDiscretizer", "two", f"-{encode}", encode=encode)
for strategy in ["mean", "median", "most_frequent", "constant"]:
    add_each("SimpleImputer", "two", f"-{strategy}", {"missing": 0.2}, strategy=strategy)
add_each("KNNImputer", "two", "", {"missing": 0.1})
add_each("StandardScaler", "two", "-div", {"options": {"div": "div_cast"}})
add_each("MinMaxScaler", "two", "-clip", clip=True)
add_each("OneHotEncoder OrdinalEncoder", "two", "", {"dtype": np.int64})

logistic, ridge = partial(make, "LogisticRegression"), partial(make, "Ridge")
forest = partial(make, "RandomForestClassifier", n_estimators=10)
for name, build in {
    "OneVsRest": lambda: make("OneVsRestClassifier", logistic()),
    "OneVsRest-svm": lambda: make("OneVsRestClassifier", make("LinearSVC")),
    "Calibrated-forest": lambda: make("CalibratedClassifierCV", forest()),
    "Stacking": lambda: make("StackingClassifier", [("a", logistic()), ("b", forest())]),
    "Bagging-svm": lambda: make("BaggingClassifier", make("SVC"), max_features=4),
    "GridSearch": lambda: make("GridSearchCV", logistic(), {"C": [1, 2]}),
    "RFE": lambda: make("RFE", logistic()),
    "SelectFromModel": lambda: chain(make("SelectFromModel", forest()), logistic()),
    "Union": lambda: chain(
        make("FeatureUnion", [("a", make("PCA", 2)), ("b", make("MaxAbsScaler"))]), forest()
    ),
    **{
        f"Voting-{voting}": lambda voting=voting: make(
            "VotingClassifier",
            [("a", logistic()), ("b", forest())],
            voting=voting,
            flatten_transform=False,
        )
        for voting in ["hard", "soft"]
    },
}.items():
    add(name, build, "two names")
add("OneVsOne", lambda: make("OneVsOneClassifier", logistic()), "two four")
add("Scaled", lambda: chain(make("StandardScaler"), make("LinearRegression")), "real")
add("Voting", lambda: make("VotingRegressor", [("a", ridge()), ("b", make("SVR"))]), "real")
add("Stacking", lambda: make("StackingRegressor", [("a", ridge()), ("b", make("SVR"))]), "real")
add("MultiOutput", lambda: make("MultiOutputRegressor", make("SVR")), "reals")
add(
    "MultiOutput",
    lambda: make("MultiOutputClassifier", logistic()),
    "tags",
    options={"zipmap": False},
)

# ---- Boosting libraries -------------------------------------------------------------------------

for model, convert in [
    (xgboost.XGBClassifier, convert_xgboost),
    (lightgbm.LGBMClassifier, convert_lightgbm),
]:
    skl2onnx.update_registered_converter(
        model,
        model.__name__,
        shape_calculator.calculate_linear_classifier_output_shapes,
        convert,
        options={"nocl": [True, False], "zipmap": [True, False, "columns"]},
    )


def to_onnx(model, columns, **options):
    """By the library's own exporter, or else by onnxmltools. Its input is named "X"."""
    if isinstance(model, catboost.CatBoost):
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            model.save_model(file.name, format="onnx")
            return onnx.load(file.name)
    types = [("X", tool_types.FloatTensorType([None, columns]))]
    if isinstance(model, xgboost.XGBModel):
        return onnxmltools.convert_xgboost(model, initial_types=types, **options)
    return onnxmltools.convert_lightgbm(model, initial_types=types, **options)


def from_library(model, target, fit=None, **options):
    x, y = table(target, rows=600, missing=0.1)
    proto = to_onnx(model().fit(x[:500], y[:500], **(fit or {})), x.shape[1], **options)
    return proto, {proto.graph.input[0].name: x[450:]}


def add_library(name, targets, model, export=None, **options):
    for target in targets.split():
        build = partial(model, n_estimators=30, **options)
        EXPORTS[f"{name}-{target}"] = partial(from_library, build, target, **(export or {}))


XGB, LGBM = {"n_jobs": 1}, {"n_jobs": 1, "verbose": -1}
CAT = {"thread_count": 1, "verbose": False, "allow_writing_files": False}
BY_CATEGORY = {"fit": {"categorical_feature": [0, 1]}}
add_library("xgboost", "two four", xgboost.XGBClassifier, **XGB)
add_library("xgboost", "real", xgboost.XGBRegressor, **XGB)
add_library("xgboost-deep", "two", xgboost.XGBClassifier, max_depth=12, min_child_weight=0, **XGB)
add_library("xgboost-softmax", "four", xgboost.XGBClassifier, objective="multi:softmax", **XGB)
add_library("xgboost-hinge", "two", xgboost.XGBClassifier, objective="binary:hinge", **XGB)
add_library("xgboost-poisson", "real", xgboost.XGBRegressor, objective="count:poisson", **XGB)
add_library("xgboost-logistic", "two", xgboost.XGBRegressor, objective="reg:logistic", **XGB)
add_library("xgboost-forest", "two four", xgboost.XGBRFClassifier, **XGB)
add_library("lightgbm", CLASSES, lightgbm.LGBMClassifier, **LGBM)
add_library("lightgbm", "real", lightgbm.LGBMRegressor, **LGBM)
add_library("lightgbm-no_map", "two four", lightgbm.LGBMClassifier, {"zipmap": False}, **LGBM)
add_library("lightgbm-categories", "two four", lightgbm.LGBMClassifier, BY_CATEGORY, **LGBM)
add_library("lightgbm-categories", "real", lightgbm.LGBMRegressor, BY_CATEGORY, **LGBM)
add_library("lightgbm-split", "real", lightgbm.LGBMRegressor, {"split": 8}, **LGBM)
add_library("lightgbm-poisson", "real", lightgbm.LGBMRegressor, objective="poisson", **LGBM)
add_library("lightgbm-dart", "two", lightgbm.LGBMClassifier, boosting_type="dart", **LGBM)
add_library(
    "lightgbm-forest",
    "two",
    lightgbm.LGBMClassifier,
    **{"boosting_type": "rf", "subsample": 0.7, "subsample_freq": 1, **LGBM},
)
add_library("catboost", CLASSES, catboost.CatBoostClassifier, **CAT)
add_library("catboost", "real", catboost.CatBoostRegressor, **CAT)

# ---- Columns of a data frame, and texts ---------------------------------------------------------

LOCALE = {"locale": "C.UTF-8"}  # the exporter's default is one that ONNX Runtime may not find
WORDS = "the a cheap fast slow red blue car Train café naïve is not very good bad 42"


def frame():
    random, rows = np.random.default_rng(0), 200
    age = random.uniform(18, 80, rows).astype(np.float32)
    columns = {
        "age": np.where(random.random(rows) < 0.1, np.nan, age),
        "income": random.lognormal(10, 1, rows).astype(np.float32),
        "rooms": random.integers(1, 6, rows),
        "city": random.choice(["Oslo", "São Paulo", "Lyon", ""], rows),
        "plan": random.choice(["free", "paid"], rows),
        "note": [
            " ".join(random.choice(WORDS.split(), random.integers(1, 9))) + "." for _ in range(rows)
        ],
    }
    is_old = (age > 50) ^ (columns["city"] == "Oslo")
    return pd.DataFrame(columns).astype({name: object for name in ["city", "plan", "note"]}), is_old


def from_frame(parts, model, has_news=False):
    """An input for each column. With `has_news`, some rows have a city that none had before."""
    rows, is_old = frame()
    steps = [(f"part{i}", step, names) for i, (step, names) in enumerate(parts())]
    pipeline = chain(make("ColumnTransformer", steps, sparse_threshold=0), model())
    y = is_old.astype(int) if "XGB" in repr(pipeline) else np.where(is_old, "old", "young")
    used = [name for name in rows if any(name in names for _, _, names in steps)]
    pipeline.fit(rows[used], y if is_classifier(pipeline) else is_old)
    kinds = {"f": "Float", "i": "Int64", "O": "String"}
    types = [
        (name, getattr(data_types, kinds[rows[name].dtype.kind] + "TensorType")([None, 1]))
        for name in used
    ]
    feeds = {name: rows[[name]].to_numpy(copy=True) for name in used}
    if has_news:
        feeds["city"][::7] = "Atlantis"
    opset = {"": 18, "ai.onnx.ml": 3}
    options = {ESTIMATORS["TfidfVectorizer"]: LOCALE}
    return skl2onnx.convert_sklearn(pipeline, "", types, target_opset=opset, options=options), feeds


def numbers():
    return chain(make("SimpleImputer", strategy="median"), make("StandardScaler")), [
        "age",
        "income",
    ]


def one_hot(**options):
    return make("OneHotEncoder", **{"handle_unknown": "ignore", **options})


def fill():
    return make("SimpleImputer", missing_values="", strategy="constant", fill_value="unknown")


unknown_as_minus_one = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
for name, (part, has_news) in {
    "one_hot": (lambda: (one_hot(), ["city", "plan"]), True),
    "one_hot_strict": (lambda: (one_hot(handle_unknown="error", drop="first"), ["city"]), False),
    "one_hot_binary": (lambda: (one_hot(drop="if_binary"), ["city", "plan"]), True),
    "one_hot_integers": (lambda: (one_hot(), ["rooms"]), False),
    "filled": (lambda: (chain(fill(), one_hot()), ["city", "plan"]), True),
    "ordinal": (lambda: (make("OrdinalEncoder"), ["city", "plan"]), False),
    "ordinal_open": (lambda: (make("OrdinalEncoder", **unknown_as_minus_one), ["city"]), True),
    "target": (lambda: (make("TargetEncoder"), ["city", "plan"]), True),
    "passed": (lambda: ("passthrough", ["income"]), False),
    "text": (lambda: (make("TfidfVectorizer"), "note"), False),
}.items():
    parts = partial(lambda part: [numbers(), part()], part)
    EXPORTS[f"frame-{name}"] = partial(from_frame, parts, logistic, has_news)
for name, model in {
    "forest": forest,
    "ridge": ridge,
    "xgboost": partial(xgboost.XGBClassifier, n_estimators=20, **XGB),
    "lightgbm": partial(lightgbm.LGBMClassifier, n_estimators=20, **LGBM),
}.items():
    EXPORTS[f"frame-{name}"] = partial(
        from_frame, lambda: [numbers(), (one_hot(), ["city", "plan"])], model, True
    )


def from_texts(vectorizer, model, shape, **options):
    rows, _ = frame()
    texts = rows["note"].to_numpy()
    pipeline = chain(make(vectorizer, **options), make(model))
    pipeline.fit(texts, ["nice" if "good" in text else "nasty" for text in texts])
    types = [("text", data_types.StringTensorType([None, *shape]))]
    locale = {id(pipeline[0]): LOCALE}
    proto = skl2onnx.convert_sklearn(pipeline, initial_types=types, options=locale)
    return proto, {"text": np.append(texts, ["", "?"]).reshape(-1, *shape)}


for name, options in {
    "plain": {},
    "pairs": {"ngram_range": (1, 2), "min_df": 2},
    "stop_words": {"stop_words": ["the", "is", "not"]},
    "cased": {"lowercase": False, "binary": True},
    "sublinear": {"sublinear_tf": True, "norm": "l1"},
    "letters": {"analyzer": "char", "ngram_range": (1, 2)},
}.items():
    EXPORTS[f"tfidf-{name}"] = partial(
        from_texts, "TfidfVectorizer", "LogisticRegression", [1], **options
    )
EXPORTS["tfidf-list"] = partial(from_texts, "TfidfVectorizer", "SGDClassifier", [])
EXPORTS["counts"] = partial(from_texts, "CountVectorizer", "MultinomialNB", [1])
