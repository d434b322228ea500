"""What can be done, in words and in code. When each applies is in `rules.py`."""

from typing import NamedTuple


class Remedy(NamedTuple):
    action: str
    code: str
    risk: str = ""


REMEDIES = {
    "fix_training": Remedy(
        "Stabilize the training",
        "L.Trainer(gradient_clip_val=1.0, detect_anomaly=True)  # and a tenth of the learning rate",
    ),
    "start_learning": Remedy(
        "Find out why the model learns nothing",
        "L.Trainer(overfit_batches=1)  # it should fit one batch; try a tenth of the learning rate, and ten times it",
        "If it does fit one batch, check that the inputs are scaled, match their labels, and hold the answer.",
    ),
    "shuffle": Remedy(
        "Shuffle the training data",
        "DataLoader(train, batch_size, shuffle=True)",
    ),
    "train_longer": Remedy(
        "Train longer, or with a higher learning rate",
        "L.Trainer(max_epochs=4 * max_epochs)  # stretch any learning rate schedule to match",
        "Longer training adds variance. Keep the best checkpoint by dev error.",
    ),
    "bigger_model": Remedy(
        "Use a bigger model, better features or less regularization",
        "model = MyModel(width=4 * width, dropout=0.0)",
        "A bigger model adds variance, and is slower. A learning rate that has decayed to nothing flattens the loss "
        "too, so if yours does, try a longer schedule first.",
    ),
    "unfreeze": Remedy(
        "Train more of the model",
        "model.requires_grad_(True)  # give the optimizer those too, at a tenth of the learning rate",
        "It adds variance, and each step is slower.",
    ),
    "less_noise": Remedy(
        "If dev is cleaner than the synthesized data, leave some examples without noise",
        "yn.NoiseAugmentation(noise, p=0.5)",
    ),
    "more_data": Remedy(
        "Get more training data, or augment what you have",
        "train = ConcatDataset([train, more])\nL.Trainer(callbacks=[yn.NoiseAugmentation(noise)])  # see yn.noise",
        "It helps only if the inputs hold the answer, and the new data is like the old.",
    ),
    "regularize": Remedy(
        "Regularize, or stop earlier",
        "optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.1)  # or dropout",
        "Regularization adds bias.",
    ),
    "keep_best": Remedy(
        "Keep the best checkpoint, not the last",
        'L.Trainer(callbacks=[ModelCheckpoint(monitor="yearning/dev/error")])',
        "The best of many epochs flatters dev, so report test.",
    ),
    "better_metric": Remedy(
        "Measure with a metric that sees the rare classes",
        "from torchmetrics.classification import MulticlassF1Score  # or MultilabelF1Score; BinaryF1Score for masks\n"
        "yn.ErrorDecomposition(error=MulticlassF1Score(num_classes))",
        "The optimal and target errors must then be in its terms.",
    ),
    "match_dev": Remedy(
        "Train on data that is like dev",
        "print(yn.importance_weights(train, dev))  # how do they differ?\n"
        "train, train_dev = yn.hold_out(ConcatDataset([like_dev, dataset]), 0.1)\n"
        'L.Trainer(callbacks=[yn.LossWeighting("balanced")])',
        "A little data with a high weight is soon memorised.",
    ),
    "fix_slice": Remedy(
        "Collect or synthesize training data where {what}",
        "print(yn.load(run_dir).error_analysis.slices)\ntrain = ConcatDataset([train, more_of_that_kind])",
        "A slice shows where the mistakes are, not why. Look at some before you collect.",
    ),
    "fix_tag": Remedy(
        "Work on the mistakes tagged {what}",
        'yn.ErrorAnalysis(sheet="mistakes.csv")  # to see afterwards which of them are fixed',
        "This is a ceiling: few fixes cure every case, and some cases have a second cause.",
    ),
    "separate_sources": Remedy(
        "Weight the other sources down, or tell the model which source an example is from",
        "print(yn.tune_weights(make_model, train_loader, dev_loader, trainer={...}, resume_dir=run_dir))",
        "With less of the other data there is more variance.",
    ),
    "fix_train_labels": Remedy(
        "Correct the training labels",
        'train = yn.apply_corrections(train, "suspect_labels.csv")  # after checking suspect_labels.html',
        "Hard examples look like wrong labels. Dropping them unseen loses what the model most needs.",
    ),
    "fix_dev_labels": Remedy(
        "Correct the dev labels",
        'dev = yn.apply_corrections(dev, "mistakes.csv")',
        "It makes the measure truer, not the model better. Check examples that it got right too, and fix test alike.",
    ),
    "more_noise": Remedy(
        "Synthesize with more noise recordings, of more kinds",
        'yn.NoiseAugmentation(yn.noise.Background("many_recordings", sample_rate=rate, snr_db=(0, 20)))',
        "Varied noise is harder to fit, and may need a bigger model.",
    ),
    "widen_search": Remedy(
        "Widen the search",
        "yn.OptimizationVerification(widths=[4, 8, 16])  # shows what each width buys",
        "Decoding is slower, and a wide beam can favour short outputs.",
    ),
    "lift_limits": Remedy(
        "Let the decoder produce the references",
        'generate = {"max_new_tokens": 256}  # or lift a ban, or mend the vocabulary',
    ),
    "improve_scoring": Remedy(
        "Work on the model, not on the search",
        "yn.ErrorDecomposition(train_dev=train_dev)  # tells whether by its size or its data",
    ),
    "move_threshold": Remedy(
        "Move the threshold for the rare class",
        "is_rare = probability >= yn.load(run_dir).decomposition.threshold.threshold",
        "It trades precision for recall, and must be chosen again for every model.",
    ),
    "fresh_dev": Remedy(
        "Get a larger or fresh dev set",
        "print(yn.check_splits(dev=dev, test=test))  # first see that they are one distribution",
        "It makes the measure truer, not the model better.",
    ),
    "new_eyeball": Remedy(
        "Draw a new eyeball part",
        'yn.ErrorAnalysis(sheet="mistakes.csv", draw={what})',
    ),
    "meet_limits": Remedy(
        "Meet the limits first: {what}",
        "print(yn.load(run_dir).scorecard)",
        "A smaller or faster model usually has more bias.",
    ),
}

MEASUREMENTS = {  # an open question, and the code that settles it
    "decomposition": (
        "Is it bias, variance or data mismatch?",
        "train, train_dev = yn.hold_out(dataset, 0.1)\nyn.ErrorDecomposition(train_dev=train_dev)",
    ),
    "train_dev": (
        "Is the gap from train to dev variance, or data mismatch? They need different remedies.",
        "train, train_dev = yn.hold_out(dataset, 0.1)\nyn.ErrorDecomposition(train_dev=train_dev)",
    ),
    "optimal_error": (
        "How much of the train error can be avoided at all? Measure how well people do.",
        "yn.ErrorDecomposition(optimal_error=human_error)",
    ),
    "sources": (
        "Do the other sources help, or conflict with the one like dev?",
        "print(yn.tune_weights(make_model, train_loader, dev_loader, trainer={...}, resume_dir=run_dir))",
    ),
    "learning_curve": ("How much more data would it take?", "yn.LearningCurve(target_error=target)"),
    "more_examples": (
        "The gaps are within the noise of these splits. Larger ones would tell them apart.",
        'yn.ErrorDecomposition(train_dev=larger_train_dev, dev=larger_dev, train_examples="all")',
    ),
    "error_analysis": ("What kinds of mistake are they?", "yn.ErrorAnalysis()"),
    "tags": (
        "What kinds of mistake are they? Tag them in mistakes.html, and save the sheet.",
        "yearning report RUN --sheet mistakes.csv",
    ),
    "target_error": ("Is this good enough already?", "yn.ErrorDecomposition(target_error=target)"),
}

CHECKS = {
    "metric": "Do dev and its metric rank models as your users would? A model that is good on test and bad in use "
    "means that they don't.",
    "expert": "Could an expert tell the answer from these inputs? If not, neither more data nor a bigger model will.",
    "optimal": "Is the optimal error that of the best people, on this very data?",
    "realism": "Will the data that you add or synthesize be as varied as what the model will meet? "
    "It can seem so to a person, and not be.",
    "labels": "The model is often wrong where it is surest, on dev too. Are those labels wrong, or the inputs unclear?",
}
