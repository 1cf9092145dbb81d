"""Tune the learning rate with Optuna, and prune the trials that fall behind. Needs `pip install optuna`."""

import optuna

import goalrl


class Pruner:
    """A callback that reports each evaluation to a trial, and stops the run when Optuna advises it."""

    def __init__(self, trial):
        self.trial = trial
        self.evaluation = None
        self.pruned = False

    def __call__(self, state):
        if state.evaluation is not self.evaluation:
            self.evaluation = state.evaluation
            self.trial.report(self.evaluation.success_rate, state.steps)
            self.pruned = self.trial.should_prune()
        return self.pruned


def objective(trial, steps):
    pruner = Pruner(trial)
    goalrl.train(
        "goalrl/PointReach-v0",
        preset="small",
        learning_rate=trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True),
        steps=steps,
        eval_every=steps // 3,
        eval_episodes=10,
        callback=pruner,
        progress=False,
    )
    if pruner.pruned:
        raise optuna.TrialPruned
    return pruner.evaluation.success_rate


def main(steps=1500, trials=5):
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
    )
    study.optimize(lambda trial: objective(trial, steps), n_trials=trials)
    pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
    print(f"Pruned {len(pruned)} of {trials} trials. Best: {study.best_params}")
    print(f"Success rate: {study.best_value:.0%}")


if __name__ == "__main__":
    main()
