#!/usr/bin/env bash
# The studies behind docs/benchmarks.md and docs/paper.md. Run from the repository's root: benchmarks/run.sh NAME
# Runs go to benchmarks/runs/NAME, which git ignores, and an interrupted study resumes from there.
# At the end, its arms replace those in benchmarks/results/NAME. Add --arms to run only some of them again.
set -euo pipefail
name=$1
shift
export PYTHONPATH=benchmarks:examples${PYTHONPATH:+:$PYTHONPATH}
run_study() { sb3-latent compare --first-seed 1000 --seeds 10 --no-models --out "benchmarks/runs/$name" "$@"; }
run_until_solved() { run_study --algo "$1" --env "$2" --threshold "$3" --eval-freq "$4" --stop-when-solved "${@:5}"; }
run_clean_task() { run_until_solved "${@:1:4}" --first-seed 2000 --arms baseline latent "hyperparams/$1.yml"{,:baseline} "${@:5}"; }
run_sensor_task() { run_until_solved "${@:1:4}" --first-seed 2000 --gym-packages sensor_tasks --arms benchmarks/{history,observer}.py "${@:5}"; }
run_tank_task() { run_until_solved "${@:1:4}" --first-seed 2000 --gym-packages plants --arms "benchmarks/tank/"{"normalized_$1.yml","$1.yml:latent"} "${@:5}"; }
run_scaling_task() {
  declare -A budgets=([sac]="-n 3000 --eval-freq 500" [ppo]="-n 20480 --eval-freq 2560")
  run_study --algo "$1" --env "$2" --gym-packages "$3" --first-seed 4000 ${budgets[$1]} \
    --arms "benchmarks/$4/"{"normalized_$1.yml","$1.yml:latent","sentinel_$1.yml:latent"} "${@:5}"
}
normalized=benchmarks/sb3_normalized.yml
run_unseen_task() {
  run_until_solved "${@:1:4}" -n "$5" --first-seed 2000 --gym-packages unseen_tasks "${defaults[@]}" \
    --arms baseline $normalized ${extractor_arms[$1]} "hyperparams/$1.yml" "${@:6}"
}
run_final_return() {
  run_study --algo "$1" --env "$2" -n "$3" --eval-freq "$3" --first-seed 2000 --gym-packages unseen_tasks "${defaults[@]}" \
    --arms "${@:4}"
}
declare -A extractor_arms=([dqn]="" [ppo]="latent $normalized:latent" [sac]=latent)
untrained=benchmarks/observer.py:untrained
defaults=(-c benchmarks/sb3_defaults.yml)
paper=(--algo dqn --env LunarLander-v3 -c hyperparams/dqn_paper.yml --eval-freq 20000)

case $name in
  dqn-lunarlander)
    run_clean_task dqn LunarLander-v3 200 2500 --noise 0.01 "$@"
    run_clean_task dqn LunarLander-v3 200 2500 --noise 0.01 --seeds 20 --arms baseline hyperparams/dqn.yml "$@" ;;
  dqn-acrobot) run_clean_task dqn Acrobot-v1 -100 2000 "$@" ;;
  dqn-cartpole) run_clean_task dqn CartPole-v1 475 1024 "$@" ;;
  dqn-mountaincar) run_clean_task dqn MountainCar-v0 -130 5000 "$@" ;;
  ppo-lunarlander)
    run_clean_task ppo LunarLander-v3 200 16384 --noise 0.01 "$@"
    run_clean_task ppo LunarLander-v3 200 16384 --noise 0.01 --arms untrained scaled "$@" ;;
  ppo-acrobot) run_clean_task ppo Acrobot-v1 -100 4096 -n 200000 "$@" ;;
  sac-pendulum) run_clean_task sac Pendulum-v1 -200 250 "$@" ;;
  final-policy)
    run_study --algo dqn --env LunarLander-v3 --noise 0.01 --eval-freq 50000 --first-seed 2000 \
      --arms hyperparams/dqn.yml "$@" ;;
  # The double pendulum and Reacher need gymnasium[mujoco].
  unseen-dqn-pendulum) run_unseen_task dqn InvertedDoublePendulumLevels-v0 9100 2000 100000 "$@" ;;
  unseen-dqn-reacher) run_unseen_task dqn ReacherLevels-v0 -6 2000 100000 "$@" ;;
  unseen-dqn-tanks) run_unseen_task dqn FourTanksLevels-v0 -12 1000 100000 "$@" ;;
  unseen-dqn-lane) run_unseen_task dqn LaneKeepingLevels-v0 180 1000 100000 "$@" ;;
  unseen-ppo-pendulum) run_unseen_task ppo InvertedDoublePendulum-v5 9100 4096 250000 "$@" ;;
  unseen-ppo-reacher) run_unseen_task ppo Reacher-v5 -6 4096 300000 "$@" ;;
  unseen-ppo-tanks) run_unseen_task ppo FourTanks-v0 -12 1024 100000 "$@" ;;
  unseen-ppo-lane) run_unseen_task ppo LaneKeeping-v0 180 1024 100000 "$@" ;;
  unseen-sac-pendulum) run_unseen_task sac InvertedDoublePendulum-v5 9100 500 25000 "$@" ;;
  unseen-sac-reacher) run_unseen_task sac Reacher-v5 -6 500 25000 "$@" ;;
  unseen-sac-tanks) run_unseen_task sac FourTanks-v0 -12 200 10000 "$@" ;;
  unseen-sac-lane) run_unseen_task sac LaneKeeping-v0 180 250 15000 "$@" ;;
  # Stock DQN never stopped early on these two tasks, so the studies above hold its final return.
  final-dqn-pendulum) run_final_return dqn InvertedDoublePendulumLevels-v0 100000 hyperparams/dqn.yml "$@" ;;
  final-dqn-reacher) run_final_return dqn ReacherLevels-v0 100000 hyperparams/dqn.yml "$@" ;;
  final-ppo-pendulum) run_final_return ppo InvertedDoublePendulum-v5 150000 $normalized hyperparams/ppo.yml "$@" ;;
  final-ppo-reacher) run_final_return ppo Reacher-v5 150000 $normalized hyperparams/ppo.yml "$@" ;;
  final-sac-pendulum) run_final_return sac InvertedDoublePendulum-v5 15000 $normalized hyperparams/sac.yml "$@" ;;
  final-sac-reacher) run_final_return sac Reacher-v5 15000 baseline hyperparams/sac.yml "$@" ;;
  sensors-cartpole-positions) run_sensor_task dqn CartPolePositions-v0 475 1000 $untrained "$@" ;;
  sensors-cartpole-noisy) run_sensor_task dqn CartPoleNoisy-v0 475 1000 $untrained "$@" ;;
  sensors-acrobot) run_sensor_task dqn AcrobotAngles-v0 -110 1000 $untrained "$@" ;;
  sensors-lunarlander) run_sensor_task dqn LunarLanderPositions-v0 200 2500 $untrained "$@" ;;
  sensors-cartpole-late) run_sensor_task dqn CartPoleLate-v0 475 1000 "$@" ;;
  sensors-motor)
    mkdir -p output
    python -c "import log_to_onnx; log_to_onnx.write_log('output/motor.csv')"
    sb3-latent pretrain output/motor.csv --env plants:Motor-v0 --observations angle reference --actions command \
      --episode run --out output/motor.pt
    run_sensor_task dqn Motor-v0 -6 500 $untrained benchmarks/observer.py:output/motor.pt "$@" ;;
  sensors-pendulum) run_sensor_task sac PendulumAngle-v0 -220 500 $untrained "$@" ;;
  sensors-crane) run_sensor_task dqn Crane-v0 -22 1000 "$@" ;;
  sensors-levitator) run_sensor_task dqn Levitator-v0 -12 500 "$@" ;;
  # The first three need target-gym.
  scaling-???-cstr) run_scaling_task "${name:8:3}" Cstr-v0 industrial_tasks industrial "$@" ;;
  scaling-???-distillation) run_scaling_task "${name:8:3}" Distillation-v0 industrial_tasks industrial "$@" ;;
  scaling-???-boiler) run_scaling_task "${name:8:3}" BoilerDrum-v0 industrial_tasks industrial "$@" ;;
  scaling-ppo-tank) run_scaling_task ppo Tank-v0 plants tank "$@" ;;
  scaling-sac-tank) run_scaling_task sac TankContinuous-v0 plants tank "$@" ;;
  tank-dqn) run_tank_task dqn Tank-v0 -2.8 250 "$@" ;;
  tank-ppo) run_tank_task ppo Tank-v0 -2.8 512 "$@" ;;
  tank-sac) run_tank_task sac TankContinuous-v0 -2.2 100 "$@" ;;
  novel-cartpole-ppo) run_sensor_task ppo CartPoleNoVel-v1 475 1024 "$@" ;;
  novel-pendulum-ppo) run_sensor_task ppo PendulumNoVel-v1 -220 4096 "$@" ;;
  novel-cartpole-ppo-file) run_until_solved ppo CartPoleNoVel-v1 475 1024 --first-seed 5000 --arms hyperparams/ppo.yml "$@" ;;
  novel-cartpole-dqn-file) run_until_solved dqn CartPoleNoVel-v1 475 1024 --first-seed 5000 --arms hyperparams/dqn.yml "$@" ;;
  novel-pendulum-file) run_until_solved sac PendulumNoVel-v1 -220 250 --first-seed 5000 --arms hyperparams/sac.yml "$@" ;;
  motor-stack)
    run_study --algo dqn --env Motor-v0 --gym-packages plants -c examples/motor.yml -n 4000 --eval-freq 500 \
      --first-seed 5000 --hyperparams env_wrapper:None frame_stack:8 "policy_kwargs:{}" "$@" ;;
  tank-pid)
    run_study --algo sac --env plants:TankContinuous-v0 --controller plants:TankPID --seeds 5 --eval-freq 200 \
      --first-seed 5000 --arms benchmarks/tank/{normalized_sac.yml,sac.yml:latent} "$@" ;;
  novel-cartpole-lstm) run_until_solved ppo_lstm CartPoleNoVel-v1 475 1024 --arms baseline "$@" ;;
  novel-pendulum-lstm) run_until_solved ppo_lstm PendulumNoVel-v1 -220 4096 --arms baseline "$@" ;;
  paper)
    run_study "${paper[@]}" --hyperparams n_envs:4 train_freq:1 \
      --arms baseline paper:2 paper:4 paper:8 latent-only:paper:4 "$@" ;;
  system-change)
    run_study "${paper[@]}" --seeds 3 -n 400000 --arms latent-only:paper:8 paper:8 \
      --hyperparams n_envs:4 train_freq:1 \
      "env_wrapper:['system_change.Weather', {'sb3_latent.GaussianNoiseWrapper': {'std': 0.01, 'clip': False}}]" \
      "callback:['sb3_latent.callbacks.EpisodeEpsilonDecay', {'system_change.WindFrom': {'step': 260000}}]" "$@" ;;
  *)
    echo "Unknown study: $name" >&2
    exit 2 ;;
esac
python benchmarks/publish.py "$name"
