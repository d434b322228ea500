"""Each kind of noise, measured."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, signal, stats

from yearning import noise

RATE = 8_000


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def snr_db(clean, noisy):
    clean, noisy = clean.double(), noisy.double()
    return (10 * (clean.square().sum() / (noisy - clean).square().sum()).log10()).item()


def write(name, samples, rate=RATE, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, samples, rate, **options)


def hiss(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape)


def background(clips, **options):
    return noise.Background(clips, **{"sample_rate": RATE, "snr_db": 5} | options)


KINDS = {
    "Background": (lambda: background([hiss(900)]), lambda: torch.randn(4, 500)),
    "White": (lambda: noise.White(snr_db=(0, 10)), lambda: torch.randn(4, 2, 500)),
    "Colored": (lambda: noise.Colored(snr_db=3, exponent=(0, 2)), lambda: torch.randn(4, 501)),
    "Gaussian": (lambda: noise.Gaussian((1, 2)), lambda: torch.randn(4, 7)),
    "MotionBlur": (lambda: noise.MotionBlur((2, 5)), lambda: torch.rand(4, 3, 9, 11)),
    "TokenNoise": (lambda: noise.TokenNoise(0.5, special_ids=[0], vocab_size=99), lambda: torch.randint(99, (4, 20))),
    "Typos": (lambda: noise.Typos(0.3), lambda: ["the quick brown fox jumps"] * 4),
}


@pytest.mark.parametrize("name", KINDS)
def test_it_draws_from_its_generator_alone_and_leaves_the_batch_as_it_is(name):
    kind, batch = (make() for make in KINDS[name])
    batch = batch[:1].repeat_interleave(4, 0) if torch.is_tensor(batch) else batch
    original, state = copy.deepcopy(batch), torch.get_rng_state()
    first, again, other = (
        np.asarray(k(batch, generator=seeded(s)))
        for k, s in ((kind, 0), (pickle.loads(pickle.dumps(kind)), 0), (kind, 1))
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first[0], first[1])
    assert first.shape == np.shape(batch)
    assert np.array_equal(batch, original)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", ["Background", "White", "Colored", "Gaussian", "MotionBlur"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16, torch.int16])
def test_the_type_is_kept(name, dtype):
    kind, batch = (make() for make in KINDS[name])
    assert kind((batch * 99).to(dtype), generator=seeded()).dtype == dtype
    assert kind(batch[:0], generator=seeded()).shape == batch[:0].shape


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    kind=st.sampled_from(["Background", "White", "Colored"]),
    target=st.floats(-20, 40),
    lengths=st.lists(st.integers(2, 3_000), min_size=1, max_size=5),
    channels=st.integers(1, 2),
    clip=st.integers(2, 5_000),
)
def test_the_snr_is_exact_on_each_examples_own_samples_and_padding_stays(kind, target, lengths, channels, clip):
    fading = hiss(clip) * np.linspace(1, 0.01, clip)
    add = background([fading], snr_db=target) if kind == "Background" else getattr(noise, kind)(snr_db=target)
    batch = torch.randn(len(lengths), channels, 3_000, generator=seeded()) * 10.0 ** -torch.arange(len(lengths)).view(
        -1, 1, 1
    )
    noisy = add(batch, generator=seeded(), lengths=lengths)
    for clean, mixed, length in zip(batch, noisy, lengths, strict=True):
        assert snr_db(clean[:, :length], mixed[:, :length]) == pytest.approx(target, abs=0.01)
        assert torch.equal(clean[:, length:], mixed[:, length:])


def test_a_range_of_snrs_is_drawn_evenly():
    batch = torch.randn(500, 200)
    measured = list(map(snr_db, batch, background([hiss(900)], snr_db=(0, 20))(batch, generator=seeded()), strict=True))
    assert stats.kstest(measured, stats.uniform(0, 20).cdf).pvalue > 0.01


def test_lengths_may_be_fractions_or_a_mask():
    batch, add, lengths = torch.randn(2, 100), background([hiss(900)]), torch.tensor([40, 100])
    expected = add(batch, generator=seeded(), lengths=lengths)
    for given_as in (lengths / 100, torch.arange(100) < lengths[:, None]):
        assert torch.equal(add(batch, generator=seeded(), lengths=given_as), expected)
    for bad, message in (
        ([1, 2, 3], "each of the 2"),
        ([5, 101], "100 long"),
        (torch.arange(100) > lengths[:, None], "before"),
    ):
        with pytest.raises(ValueError, match=message):
            add(batch, generator=seeded(), lengths=bad)


@pytest.mark.parametrize("memory_mb", [99, 0])
def test_silent_files_and_stretches_give_way_to_another_draw(memory_mb):
    write("noise/zeros.wav", np.zeros(RATE))
    write("noise/one burst.wav", np.concatenate([np.zeros(20 * RATE), hiss(50), np.zeros(20 * RATE)]))
    batch = torch.cat([torch.randn(30, 400), torch.zeros(1, 400)])
    noisy = background("noise", memory_mb=memory_mb)(batch, generator=seeded())
    assert list(map(snr_db, batch[:-1], noisy[:-1], strict=True)) == pytest.approx([5] * 30, abs=0.01)
    assert not noisy[-1].any()


@pytest.mark.parametrize("memory_mb", [99, 0])
@pytest.mark.parametrize("suffix", ["wav", "FLAC", "ogg"])
def test_a_short_tone_at_another_rate_keeps_its_pitch(suffix, memory_mb):
    write(f"tone.{suffix}", 0.5 * np.sin(2 * np.pi * 1000 * np.arange(4_800) / 16_000), 16_000)
    batch = torch.ones(1, 22_051)
    added = background(f"tone.{suffix}", sample_rate=22_050, memory_mb=memory_mb)(batch, generator=seeded()) - batch
    assert added.shape == (1, 22_051)
    assert torch.fft.rfft(added).abs().argmax() == 1000
    assert added[0, :22_000].view(-1, 100).std(1).min() > 0.4


def test_stereo_noise_into_a_mono_batch():
    write("stereo.wav", np.stack([np.zeros(900), hiss(900)], 1))
    batch = torch.randn(2, 1, 300)
    noisy = background(["stereo.wav"])(batch, generator=seeded())
    assert noisy.shape == batch.shape
    assert snr_db(batch, noisy) == pytest.approx(5, abs=0.01)


@pytest.mark.parametrize("rate", [8_000, 44_100, 6_000])
def test_a_library_on_disk_gives_the_noise_of_one_in_memory(rate):
    for number in range(3):
        write(f"noise/deep/{number}.flac", hiss(2 * rate, 2, seed=number), rate)
    batch = torch.randn(20, 1_000)
    held, read = (background("noise", memory_mb=size)(batch, generator=seeded()) for size in (99, 0))
    assert torch.allclose(held, read, atol=2e-3)
    assert len(pickle.dumps(background("noise", memory_mb=0))) < 5_000


def test_a_file_that_vanishes_in_training_is_passed_over():
    write("noise/a.wav", hiss(900))
    write("noise/b.wav", hiss(900, seed=1))
    add, batch = background("noise", memory_mb=0), torch.randn(9, 99)
    Path("noise/a.wav").unlink()
    with pytest.warns(UserWarning, match=r"drew other noise.*a\.wav"):
        assert snr_db(batch, add(batch, generator=seeded())) == pytest.approx(5, abs=0.01)


def test_what_is_not_audio_is_passed_over_and_copies_count_once():
    for name in ("noise/a.wav", "noise/sub/copy.WAV", "noise/.hidden/b.wav"):
        write(name, hiss(RATE, seed=".hidden" in name), format="wav")
    for name in ("README", "notes.txt", ".DS_Store", "._a.wav"):
        Path("noise", name).write_text("not audio")
    for clips in ("noise", [path for path in Path("noise").glob("*") if path.is_file()]):
        assert background(clips).hours == pytest.approx(1 / 3600)


@pytest.mark.parametrize("memory_mb", [99, 0])
def test_a_bad_library_is_named(memory_mb):
    def refused(clips, message, error=ValueError):
        with pytest.raises(error, match=message):
            background(clips, memory_mb=memory_mb)

    refused("missing", "missing", FileNotFoundError)
    Path("noise").mkdir()
    Path("noise/README").touch()
    refused("noise", "no audio in noise")
    write("noise/quiet.wav", np.zeros(99))
    refused("noise", r"silent, .*quiet\.wav")
    write("noise/cut.flac", hiss(20 * RATE))
    Path("noise/cut.flac").write_bytes(Path("noise/cut.flac").read_bytes()[:60_000])
    refused("noise", r"cut\.flac can't be read")
    Path("text.ogg").write_text("not audio")
    refused("text.ogg", r"text\.ogg can't be read")
    refused([hiss(9), np.array([1, np.nan])], r"clips\[1\].*not finite")


@pytest.mark.parametrize("exponent", [-1, 0, 1, 2])
def test_the_colour_is_the_slope_of_the_spectrum(exponent):
    batch = torch.ones(50, 4_096)
    frequencies, power = signal.welch(noise.Colored(snr_db=0, exponent=exponent)(batch, generator=seeded()).numpy() - 1)
    slope = np.polyfit(np.log(frequencies[5:-1]), np.log(power.mean(0)[5:-1]), 1)[0]
    assert slope == pytest.approx(-exponent, abs=0.05)


@pytest.mark.parametrize("shape", [(20, 30), (50, 3, 40, 41)])
def test_gaussian_noise_is_gaussian(shape):
    batch = torch.rand(shape)
    added = (noise.Gaussian(0.3)(batch, generator=seeded()) - batch).flatten()
    assert stats.kstest(added, stats.norm(0, 0.3).cdf).pvalue > 0.01
    assert abs(np.corrcoef(added[1:], added[:-1])[0, 1]) < 3 / len(added) ** 0.5


def test_pixels_saturate():
    bright, dark = (
        noise.Gaussian(10)(torch.full((1, 9_999), value, dtype=torch.uint8), generator=seeded()) for value in (250, 3)
    )
    assert (bright.max(), dark.min()) == (255, 0)
    assert bright.min() > 190
    assert dark.max() < 60
    assert (bright == 255).float().mean() == pytest.approx(stats.norm.sf(0.45), abs=0.02)
    assert noise.Gaussian(1, clip=(0, 1))(torch.rand(9, 9), generator=seeded()).aminmax() == (0, 1)


def test_gaussian_noise_leaves_padding_on_the_axis_that_is_named():
    batch = torch.zeros(2, 5, 5)
    noisy = noise.Gaussian(1, time_axis=1)(batch, generator=seeded(), lengths=[2, 5])
    assert (noisy != 0).all(2).tolist() == [[True, True, False, False, False], [True] * 5]
    with pytest.raises(ValueError, match="time_axis"):
        noise.Gaussian(1)(batch, generator=seeded(), lengths=[2, 5])


@pytest.mark.parametrize(("angle", "axis"), [(0, -1), (90, -2)])
def test_motion_blur_is_a_moving_average_along_its_line(angle, axis):
    images = torch.rand(3, 2, 12, 9)
    expected = ndimage.uniform_filter1d(images, 5, axis, mode="nearest")
    assert np.allclose(noise.MotionBlur(5, angle=angle)(images, generator=seeded()), expected, atol=1e-5)
    assert torch.equal(noise.MotionBlur(1)(images, generator=seeded()), images)


def test_a_slanted_blur_rises_to_the_right_and_keeps_the_brightness():
    dot = torch.zeros(1, 15, 15)
    dot[0, 7, 7] = 1
    smear = noise.MotionBlur(7, angle=45)(dot, generator=seeded())[0]
    assert smear.sum() == pytest.approx(1)
    assert smear[5, 9] > 0.1
    assert smear[5, 5] == 0


def test_markers_survive_the_strongest_text_noise():
    for seed in range(20):
        (text,) = noise.Typos(1, keep=["@me"])(["[CLS] red car [SEP]</s> @me 12"], generator=seeded(seed))
        assert text.startswith("[CLS] ")
        assert text.endswith(" [SEP]</s> @me 12")
        assert "red car" not in text
    ids = torch.tensor([[101, 7, 8, 102, 0, -100]]).repeat(200, 1)
    noisy = noise.TokenNoise(1, special_ids=[0, 101, 102], vocab_size=103)(ids, generator=seeded())
    assert torch.equal(noisy[:, [0, 3, 4, 5]], ids[:, [0, 3, 4, 5]])
    assert set(noisy[:, 1:3].flatten().tolist()) <= set(range(1, 101))


def test_text_noise_has_its_rate():
    texts = noise.Typos(0.02)(("abcdefghij",) * 5_000, generator=seeded())
    assert np.mean([text != "abcdefghij" for text in texts]) == pytest.approx(1 - 0.98**10, abs=0.02)
    masked = noise.TokenNoise(0.2, special_ids=[], mask_id=9)(
        torch.ones(500, 20).long(), generator=seeded(), lengths=[10] * 500
    )
    assert (masked[:, :10] == 9).float().mean() == pytest.approx(0.2, abs=0.02)
    assert (masked[:, 10:] == 1).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: noise.Gaussian(-1), "`std` is -1"),
        (lambda: noise.White(snr_db=(10, 0)), "range as"),
        (lambda: noise.Gaussian(1, clip=True), "lowest and the highest"),
        (lambda: noise.Gaussian(0.1)(torch.ones(2, 2).byte(), generator=seeded()), "lost in rounding"),
        (lambda: noise.Typos(5), "from 0 to 1"),
        (lambda: noise.TokenNoise(0.1, special_ids=[]), "either"),
        (lambda: background([hiss(9)], sample_rate=16), "hertz"),
        (lambda: noise.Gaussian(1)(torch.arange(9), generator=seeded()), "labels or token ids"),
        (lambda: noise.Gaussian(1)([torch.ones(1)], generator=seeded()), "field="),
        (lambda: noise.White(snr_db=1)(torch.ones(2, 99, 2), generator=seeded()), "channels, time"),
        (lambda: noise.MotionBlur(3)(torch.ones(2, 9, 9, 3), generator=seeded()), "channels, height"),
        (lambda: noise.Typos(0.1)(torch.ones(2, 9), generator=seeded()), "TokenNoise"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_batch_that_is_blurred_in_parts_gets_each_images_own_blur():
    images, blur = torch.rand(12, 3, 256, 256), noise.MotionBlur(5, angle=30)
    alone = torch.cat([blur(image[None], generator=torch.Generator()) for image in images])
    assert torch.allclose(blur(images, generator=torch.Generator()), alone, atol=1e-6)
