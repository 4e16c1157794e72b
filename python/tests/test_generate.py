from tegula.models import Generator


def test_generation_streams_and_outlives_its_generator(tiny):
    chat = Generator(tiny["llama"]).chat("a b", max_tokens=5, temperature=0)
    assert (chat.token_ids, chat.finish) == ([], None)
    assert "".join(chat) and (len(chat.token_ids), chat.finish) == (5, "max_tokens")
    generator = Generator(tiny["llama"])
    list(plain := generator.complete("a b z", max_tokens=5, temperature=0))
    assert plain.token_ids == chat.token_ids
    sampled = ["".join(generator.complete("a", max_tokens=8, temperature=2, seed=seed)) for seed in [1, 1, 2]]
    assert sampled[0] == sampled[1] != sampled[2]
