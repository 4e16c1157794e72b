import pickle

import pytest

import tegula
from tegula.models import Answerer, Classifier, Tagger

TEXT = "é b 🏠 c d e f g h " * 6


def test_entities_are_slices_of_their_text(tiny):
    tagger = Tagger(tiny["tagger"])
    entities, none = tagger.tag(iter([TEXT, ""]))
    assert entities[-1].end == len(TEXT) - 1 and none == []
    assert all(TEXT[it.start : it.end] == it.text and it.label.startswith("LABEL_") for it in entities)
    assert pickle.loads(pickle.dumps(tagger)).tag([TEXT]) == [entities]
    with pytest.raises(TypeError, match="list"):
        tagger.tag(TEXT)


def test_an_answer_is_a_slice_of_its_context(tiny):
    answerer = Answerer(tiny["answerer"])
    answer = answerer.answer("a b", TEXT)
    assert TEXT[answer.start : answer.end] == answer.text != "" and 0 < answer.score <= 1
    assert pickle.loads(pickle.dumps(answerer)).answer("a b", TEXT) == answer
    assert answerer.answer("a b", TEXT, allow_no_answer=True).score >= answer.score
    with pytest.raises(tegula.Error, match="context is empty"):
        answerer.answer("a b", "")


def test_given_labels_are_scored_together_or_apart(tiny):
    classifier = Classifier(tiny["inference"])
    (together,) = classifier.classify([TEXT], labels=iter("abc"), template="z {}")
    assert sorted(it.name for it in together) == list("abc") and sum(it.score for it in together) == pytest.approx(1)
    (apart,) = classifier.classify([TEXT], labels=["a", "b"], template="z {}", multi_label=True)
    assert classifier.classify([TEXT], labels=["b"], template="z {}")[0][0] in apart
    with pytest.raises(TypeError, match="list"):
        classifier.classify([TEXT], labels="a,b")
    with pytest.raises(TypeError, match="go with labels"):
        classifier.classify([TEXT], multi_label=True)


def test_a_ranking_has_the_scores_of_the_pairs(tiny):
    reranker, documents = Classifier(tiny["reranker"]), ["b", "c d", "e", "f g h"]
    scores = [labels[0].score for labels in reranker.classify([("a", document) for document in documents])]
    assert reranker.rerank("a", documents) == sorted(enumerate(scores), key=lambda it: -it[1])
    with pytest.warns(UserWarning, match="1 of the texts"):
        reranker.rerank("a", [TEXT])
