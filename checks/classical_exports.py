#!/usr/bin/env python3
"""Fits and exports models of scikit-learn, LightGBM and XGBoost, and compares Tegula's results with ONNX Runtime's.

Needs the `tegula` package, onnxruntime, scikit-learn, skl2onnx, onnxmltools, lightgbm and xgboost.
"""

import argparse
import fnmatch
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

# It reports its use over the network unless it is told not to before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import lightgbm
import numpy as np
import onnxmltools
import onnxruntime
import pandas
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType as BoosterInput
from skl2onnx.common.data_types import DictionaryType, FloatTensorType, StringTensorType
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.pipeline import make_pipeline, make_union
from sklearn.utils import all_estimators

import tegula

Feed = dict[str, Any]
#: A model's file, and inputs for it.
Export = tuple[bytes, list[Feed]]
Exports = Iterator[tuple[str, Callable[[], Export]]]

ESTIMATORS = dict(all_estimators())
OPSETS = {"": 21, "ai.onnx.ml": 3}
TOLERANCE = 1e-4

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(240, 6)) * [1, 2, 1, 3, 1, 1] + [0, 1, 0, -2, 4, 0]
REAL = X @ RANDOM.normal(size=6) + np.sin(3 * X[:, 0]) + RANDOM.normal(size=len(X))
FOUR = np.searchsorted(np.quantile(REAL, [0.25, 0.5, 0.75]), REAL)
TARGETS = {"binary": FOUR // 2, "multiclass": FOUR * 3 - 2, "named": np.array(["ash", "élm", "oak", "Fir"])[FOUR]}
WITH_GAPS = np.where(RANDOM.random(X.shape) < 0.15, np.nan, X)
CODES = RANDOM.integers(0, 5, X.shape)
#: Models are fitted on the rows before this one, and run on those from it on.
SPLIT = 160


def new(estimator: str, /, *arguments: Any, **parameters: Any) -> Any:
    model = ESTIMATORS[estimator](*arguments, **parameters)
    return model.set_params(random_state=0) if "random_state" in model.get_params() else model


def batches(x: Any) -> list[Feed]:
    return [{"X": x[SPLIT:]}, {"X": x[SPLIT : SPLIT + 1]}]


def exported(model: Any, x: Any, y: Any = None, **options: Any) -> Export:
    model.fit(x[:SPLIT], None if y is None else y[:SPLIT])
    return skl2onnx.to_onnx(model, x[:1], target_opset=OPSETS, options=options or None).SerializeToString(), batches(x)


def classifiers() -> Exports:
    logistic = partial(new, "LogisticRegression")
    plain = """AdaBoostClassifier BaggingClassifier BernoulliNB DecisionTreeClassifier GaussianNB
        HistGradientBoostingClassifier KNeighborsClassifier LinearDiscriminantAnalysis LinearSVC LogisticRegression
        NuSVC Perceptron QuadraticDiscriminantAnalysis RidgeClassifier SGDClassifier"""
    makers = {name: partial(new, name) for name in plain.split()}
    for name in ["ExtraTreesClassifier", "GradientBoostingClassifier", "RandomForestClassifier"]:
        makers[name] = partial(new, name, n_estimators=10)
    for kernel, probability in product(["rbf", "linear", "poly", "sigmoid"], [False, True]):
        makers[f"SVC {kernel} {probability=}"] = partial(new, "SVC", kernel=kernel, probability=probability)
    for method in ["sigmoid", "isotonic"]:
        makers[f"Calibrated {method}"] = partial(new, "CalibratedClassifierCV", logistic(), method=method, cv=2)
    makers |= {
        "SVC narrow": partial(new, "SVC", gamma=3.0),
        "SGD modified_huber": partial(new, "SGDClassifier", loss="modified_huber"),
        "KNeighbors weighted": partial(new, "KNeighborsClassifier", weights="distance"),
        "MLPClassifier": partial(new, "MLPClassifier", 16, max_iter=20),
        "OneVsRest": partial(new, "OneVsRestClassifier", logistic()),
        "OneVsOne": partial(new, "OneVsOneClassifier", logistic()),
        "Voting": partial(
            new, "VotingClassifier", [("a", logistic()), ("b", new("GaussianNB"))], flatten_transform=False
        ),
        "Stacking": partial(new, "StackingClassifier", [("a", logistic()), ("b", new("GaussianNB"))], cv=2),
    }
    x = X.astype(np.float32)
    for name, make in makers.items():
        for kind, y in TARGETS.items():
            yield f"{name}, {kind}", partial(exported, make(), x, y)
        yield f"{name}, double", partial(exported, make(), X, TARGETS["multiclass"], zipmap=False)
    for name in ["LogisticRegression", "RandomForestClassifier", "SVC rbf probability=True"]:
        for zipmap in [False, "columns"]:
            yield f"{name}, {zipmap=}", partial(exported, makers[name](), x, TARGETS["named"], zipmap=zipmap)
    for name in ["MultinomialNB", "ComplementNB", "CategoricalNB"]:
        yield f"{name}, counts", partial(exported, new(name), CODES, TARGETS["named"])
    yield "KNeighbors, CDist", partial(exported, new("KNeighborsClassifier"), x, FOUR, optim="cdist")
    yield (
        "MultiOutput",
        partial(exported, new("MultiOutputClassifier", logistic()), x, np.c_[FOUR, FOUR % 2], zipmap=False),
    )


def regressors() -> Exports:
    plain = """ARDRegression AdaBoostRegressor BaggingRegressor BayesianRidge DecisionTreeRegressor ElasticNet
        GradientBoostingRegressor HistGradientBoostingRegressor HuberRegressor KNeighborsRegressor LinearRegression
        LinearSVR NuSVR PLSRegression RANSACRegressor Ridge SVR TweedieRegressor"""
    makers = {name: partial(new, name) for name in plain.split()}
    makers |= {
        "RandomForestRegressor": partial(new, "RandomForestRegressor", 10),
        "MLPRegressor": partial(new, "MLPRegressor", hidden_layer_sizes=16, max_iter=20),
        "GaussianProcess RBF": partial(new, "GaussianProcessRegressor", RBF(2.0), alpha=1.0, optimizer=None),
        "GaussianProcess Matern": partial(new, "GaussianProcessRegressor", Matern(2.0), alpha=1.0, optimizer=None),
    }
    for (name, make), x in product(makers.items(), [X.astype(np.float32), X]):
        yield f"{name}, {x.dtype}", partial(exported, make(), x, REAL)
    x, two = X.astype(np.float32), np.c_[REAL, -X[:, 0]]
    yield "LinearRegression, two targets", partial(exported, new("LinearRegression", fit_intercept=False), x, two)
    yield "RandomForestRegressor, two targets", partial(exported, new("RandomForestRegressor", 5), x, two)
    yield "GaussianProcess, CDist", partial(exported, makers["GaussianProcess RBF"](), X, REAL, optim="cdist")
    gaps = WITH_GAPS.astype(np.float32)
    yield "HistGradientBoosting, gaps", partial(exported, new("HistGradientBoostingRegressor"), gaps, REAL)


def transformers() -> Exports:
    plain = """Binarizer GaussianMixture IncrementalPCA KMeans MaxAbsScaler MinMaxScaler OneClassSVM PCA
        PolynomialFeatures PowerTransformer RobustScaler StandardScaler TruncatedSVD VarianceThreshold"""
    makers = {name: partial(new, name) for name in plain.split()}
    makers |= {f"Normalizer {norm}": partial(new, "Normalizer", norm) for norm in ["l1", "l2", "max"]}
    makers |= {f"KBins {it}": partial(new, "KBinsDiscretizer", encode=it) for it in ["ordinal", "onehot-dense"]}
    makers |= {
        "IsolationForest": partial(new, "IsolationForest", n_estimators=5),
        "LocalOutlierFactor": partial(new, "LocalOutlierFactor", novelty=True),
        "KernelPCA": partial(new, "KernelPCA", 3, kernel="rbf"),
        "QuantileTransformer": partial(new, "QuantileTransformer", n_quantiles=20),
        "FeatureUnion": partial(make_union, new("PCA", 2), new("StandardScaler")),
    }
    for (name, make), x in product(makers.items(), [X.astype(np.float32), X]):
        yield f"{name}, {x.dtype}", partial(exported, make(), x)
    yield "SelectKBest", partial(exported, new("SelectKBest", k=3), X.astype(np.float32), FOUR)
    for name in ["SimpleImputer", "KNNImputer"]:
        yield name, partial(exported, new(name), WITH_GAPS.astype(np.float32))
    letters = np.array(list("abcdé"), object)[CODES]
    for name, x in product(["OneHotEncoder", "OrdinalEncoder", "TargetEncoder"], [CODES * 1000, letters]):
        yield f"{name}, {x.dtype}", partial(exported, new(name), x, REAL)
    yield "OneHotEncoder, drop", partial(exported, new("OneHotEncoder", drop="first"), letters)
    yield (
        "SimpleImputer, object",
        partial(exported, new("SimpleImputer", missing_values="a", strategy="most_frequent"), letters),
    )


def table(last: Any, encoder: Any) -> Export:
    """Columns of numbers and of strings, each an input of its own. Some strings are new to the model."""
    towns = np.array(["Oslo", "Kraków", "東京", "Lima", ""], object)[CODES[:, 0]]
    towns[SPLIT::7] = "Atlantis"
    columns: Feed = {"age": WITH_GAPS[:, 0].astype(np.float32), "fare": X[:, 1].astype(np.float32), "deck": CODES[:, 1]}
    columns |= {"town": towns, "sex": np.array(["f", "m"], object)[FOUR % 2]}
    numeric = make_pipeline(new("SimpleImputer", strategy="median"), new("StandardScaler"))
    features = make_column_transformer(
        (numeric, ["age", "fare"]), (encoder, ["town", "sex"]), (new("OneHotEncoder"), ["deck"])
    )
    frame = pandas.DataFrame(columns).astype({"town": object, "sex": object})[:SPLIT]
    model = make_pipeline(features, last).fit(frame, TARGETS["named"][:SPLIT])
    feeds = [{name: column[SPLIT:end, None] for name, column in columns.items()} for end in [None, SPLIT + 1]]
    return skl2onnx.to_onnx(model, frame[:1], target_opset=OPSETS).SerializeToString(), feeds


def text(vectorizer: Any) -> Export:
    words = "The the cat Cats sat on a mat, dog's bark isn't LOUD 42 times e-mail naïve".split()
    texts = np.array([" ".join(RANDOM.choice(words, RANDOM.integers(0, 12))) for _ in X], object)
    model = make_pipeline(vectorizer, new("LogisticRegression")).fit(texts[:SPLIT], TARGETS["named"][:SPLIT])
    options = {type(vectorizer): {"locale": "C.UTF-8"}}
    inputs = [("X", StringTensorType([None, 1]))]
    file = skl2onnx.to_onnx(model, initial_types=inputs, target_opset=OPSETS, options=options)
    return file.SerializeToString(), batches(texts[:, None])


def records() -> Export:
    dicts = [{f"k{key}": float(value) for key, value in zip(*row, strict=True)} for row in zip(CODES, X, strict=True)]
    model = make_pipeline(new("DictVectorizer", sparse=False), new("LogisticRegression")).fit(dicts, FOUR)
    inputs = [("X", DictionaryType(StringTensorType([1]), FloatTensorType([])))]
    file = skl2onnx.to_onnx(model, initial_types=inputs, target_opset=OPSETS)
    return file.SerializeToString(), [{"X": record | {"unknown": 1.0}} for record in dicts[:5]]


def pipelines() -> Exports:
    encoders = {
        "one-hot": partial(new, "OneHotEncoder", handle_unknown="ignore"),
        "ordinal": partial(new, "OrdinalEncoder", handle_unknown="use_encoded_value", unknown_value=-1),
    }
    for name, (kind, encoder) in product(["LogisticRegression", "RandomForestClassifier"], encoders.items()):
        yield f"ColumnTransformer, {kind}, {name}", partial(table, new(name), encoder())
    yield "CountVectorizer", partial(text, new("CountVectorizer"))
    yield "CountVectorizer, characters", partial(text, new("CountVectorizer", analyzer="char", ngram_range=(1, 2)))
    yield "TfidfVectorizer", partial(text, new("TfidfVectorizer", ngram_range=(1, 2), sublinear_tf=True))
    yield "TfidfVectorizer, stop words", partial(text, new("TfidfVectorizer", stop_words=["the", "on"]))
    yield "DictVectorizer", records


def boosted(model: Any, x: Any, y: Any, **fitting: Any) -> Export:
    x = x.astype(np.float32)
    model.fit(x[:SPLIT], y[:SPLIT], **fitting)
    convert = onnxmltools.convert_lightgbm if isinstance(model, lightgbm.LGBMModel) else onnxmltools.convert_xgboost
    return convert(model, initial_types=[("X", BoosterInput([None, x.shape[1]]))]).SerializeToString(), batches(x)


def boosters() -> Exports:
    small = {"n_estimators": 20, "n_jobs": 1}
    light = small | {"verbose": -1, "min_child_samples": 5, "min_data_per_group": 5}
    groups = {"group": [20] * (SPLIT // 20)}
    for kind, x in [("dense", X), ("gaps", WITH_GAPS)]:
        for name, y in TARGETS.items():
            yield f"LightGBM, {name}, {kind}", partial(boosted, lightgbm.LGBMClassifier(**light), x, y)
        for name, y in [("binary", FOUR // 2), ("multiclass", FOUR)]:
            yield f"XGBoost, {name}, {kind}", partial(boosted, xgboost.XGBClassifier(**small), x, y)
        for objective in ["regression", "poisson", "quantile"]:
            model = lightgbm.LGBMRegressor(objective=objective, **light)
            yield f"LightGBM, {objective}, {kind}", partial(boosted, model, x, abs(REAL))
        for objective in ["reg:squarederror", "count:poisson", "reg:logistic"]:
            model = xgboost.XGBRegressor(objective=objective, **small)
            yield f"XGBoost, {objective}, {kind}", partial(boosted, model, x, FOUR / 3)
        yield f"LightGBM, ranking, {kind}", partial(boosted, lightgbm.LGBMRanker(**light), x, FOUR, **groups)
    x, y = np.c_[CODES[:, :2], WITH_GAPS], REAL + 9 * (CODES[:, 0] % 2)
    yield "LightGBM, categorical", partial(boosted, lightgbm.LGBMRegressor(**light), x, y, categorical_feature=[0, 1])
    model = xgboost.XGBRegressor(enable_categorical=True, feature_types=list("ccqqqqqq"), **small)
    yield "XGBoost, categorical", partial(boosted, model, x, y)
    forest = lightgbm.LGBMClassifier(boosting_type="rf", subsample=0.7, subsample_freq=1, **light)
    yield "LightGBM, forest", partial(boosted, forest, X, FOUR // 2)
    yield "XGBoost, forest", partial(boosted, xgboost.XGBRFClassifier(**small), X, FOUR)


def assert_same(ours: Any, theirs: Any) -> None:
    assert type(ours) is type(theirs), f"got a {type(ours).__name__}, not a {type(theirs).__name__}"
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs), f"got the keys {list(ours)}, not {list(theirs)}"
        assert_same(np.array([*ours.values()]), np.array([*theirs.values()]))
    elif theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, TOLERANCE, TOLERANCE, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def check(export: Callable[[], Export], provider: str) -> tuple[str, str]:
    """A verdict, and the reason for it."""
    try:
        file, feeds = export()
        peer = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        expected = [peer.run(None, feed) for feed in feeds]
    except Exception as error:
        return "skipped", f"it cannot be exported, or ONNX Runtime cannot run it: {error}"
    try:
        session = tegula.InferenceSession(file, providers=[provider])
        for side in ["get_inputs", "get_outputs"]:
            ours, theirs = ([(it.name, it.type) for it in getattr(each, side)()] for each in [session, peer])
            assert ours == theirs, f"got {ours}, not {theirs}"
        assert_same([session.run(None, feed) for feed in feeds], expected)
    except Exception as error:
        return "FAILED", f"{type(error).__name__}: {error}"
    return "agree", ""


def exports() -> Exports:
    for family in [classifiers, regressors, transformers, pipelines, boosters]:
        yield from family()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="runs only the models whose names match")
    parser.add_argument("--provider", default="CPUExecutionProvider")
    parser.add_argument("--opset", type=int, default=OPSETS[""], help="for the exports of scikit-learn")
    args = parser.parse_args()
    OPSETS[""] = args.opset
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)

    verdicts = []
    for name, export in exports():
        if fnmatch.fnmatchcase(name, args.pattern):
            verdict, reason = check(export, args.provider)
            verdicts.append(verdict)
            if reason:
                print(f"{verdict} {name}: {' '.join(reason.split())[:400]}", flush=True)
    print(", ".join(f"{verdicts.count(verdict)} {verdict}" for verdict in ["agree", "FAILED", "skipped"]))
    return 1 if "FAILED" in verdicts or "agree" not in verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
