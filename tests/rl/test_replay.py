import jax
import jax.numpy as jnp
import numpy as np

from hrpm_jax.rl import replay

KEY = jax.random.PRNGKey(0)


def test_the_oldest_items_go_first_and_empty_places_are_never_drawn():
    buffer = replay.add(replay.empty(jnp.int32(0), 300), jnp.arange(1, 201))
    assert set(replay.sample(buffer, KEY, 20_000, 1.0)[1].tolist()) == set(range(1, 201))
    buffer = replay.add(buffer, jnp.arange(201, 401))
    assert set(replay.sample(buffer, KEY, 20_000, 1.0)[1].tolist()) == set(range(101, 401))


def test_frequencies_match_priorities_after_ten_thousand_updates():
    def update(buffer, key):
        places = jax.random.randint(key, (32,), 0, 300)
        return replay.reprioritise(buffer, places, jnp.exp(jax.random.normal(key, (32,)))), None

    buffer = replay.add(replay.empty(jnp.int32(0), 300), jnp.arange(300))
    buffer = replay.reprioritise(buffer, jnp.arange(300), jnp.full(300, 1e9))  # a running total would never recover
    buffer, _ = jax.lax.scan(update, buffer, jax.random.split(KEY, 10_000))
    places, _, weights = replay.sample(buffer, KEY, 400_000, 0.5)
    priorities = np.asarray(buffer.tree[0][:300], float)
    expected = 400_000 * priorities / priorities.sum()
    assert (np.abs(np.bincount(places, minlength=300) - expected) < 4.5 * np.sqrt(expected)).all()
    np.testing.assert_allclose(weights, (priorities[places] / priorities.min()) ** -0.5, rtol=1e-4)
