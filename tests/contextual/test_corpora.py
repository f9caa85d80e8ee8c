import numpy as np
import pytest

from iclab import contextual
from iclab.contextual import corpora, windows
from iclab.core import datasets
from iclab.core.errors import InputError


@pytest.mark.download("ptb", "wikitext-2")
def test_the_corpora_have_their_published_sizes():
    ptb = contextual.penn_treebank()
    sizes = [*map(len, (ptb.vocabulary, ptb.train, ptb.valid, ptb.test))]
    assert sizes == [10_000, 929_589, 73_760, 82_430]
    wikitext = corpora.wikitext(datasets.fetch("wikitext-2/valid.txt"))
    assert [len(wikitext.valid), len(wikitext.test)] == [217_646, 245_569]


@pytest.mark.parametrize("saved", [b"a b b\n\nb\n", b"\xef\xbb\xbf a  b\tb \r\n\r\nb"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "text").write_bytes(saved)
    corpus = contextual.Corpus.read(path, path, path)
    assert corpus.vocabulary.words == ("<eos>", "b", "a")
    assert corpus.test.tolist() == [2, 1, 1, 0, 0, 1, 0]


@pytest.mark.parametrize(
    ("saved", "cause"), [(b"\n", "no words"), (b"\xff", "UTF-8"), (b"a", "neither the word 'b'")]
)
def test_a_bad_training_text_is_refused(tmp_path, saved, cause):
    (tmp_path / "train").write_bytes(saved)
    (tmp_path / "test").write_text("a b")
    with pytest.raises(InputError, match=cause):
        contextual.Corpus.read(tmp_path / "train", tmp_path / "test", tmp_path / "test")


@pytest.mark.parametrize("spread", [0.0, 5.0])
def test_each_epochs_windows_cover_every_stream_once(key, spread):
    text = np.arange(1, 4004, dtype=np.int32)
    cut = windows.cut(text, batch=4, length=30, epochs=2, key=key, spread=spread)
    parts = [cut.at(step)[:, :length] for step, length in enumerate(cut.lengths.tolist())]
    first, last = cut.epoch_ends.tolist()
    for epoch in (parts[:first], parts[first:last]):
        inputs, _, targets = np.concatenate(epoch, axis=1)
        assert targets.T.ravel().tolist() == text[:4000].tolist()
        assert (inputs == targets - 1).all()
    assert (len(set(cut.lengths.tolist())) > 8) == bool(spread)
