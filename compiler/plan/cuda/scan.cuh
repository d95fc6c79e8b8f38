// A scan whose turns a team of threads shares. Each thread finds the step that its own turns amount to, the team joins
// those in order, and each thread then runs its turns again from the value that reaches them.
#pragma once
#include "gk/spec.cuh"

namespace gk {

// As `gk_ir::Recurrence` defines them. The variable after an AFFINE one is its slope.
enum class Step { SUM, PRODUCT, AFFINE, MAX, MIN };

// The variables that a scan changes. Started from `identity`, they also stand for the step that some turns amount to.
template <class V, Step... STEPS>
struct Carried {
  using Value = V;
  static constexpr int COUNT = sizeof...(STEPS);
  V at[COUNT];

  static GK_FN Carried identity() { return {{identity_of(STEPS)...}}; }

  GK_FN Carried then(const Carried& later) const {
    Carried both;
    int i = 0;
    ((both.at[i] = joined(STEPS, at[i], later.at + i), i++), ...);
    return both;
  }

 private:
  static GK_FN V identity_of(Step step) {
    if (step == Step::MAX) return Extreme<true>::identity<V>();
    return step == Step::MIN ? Extreme<false>::identity<V>() : V(step == Step::PRODUCT);
  }

  static GK_FN V joined(Step step, V value, const V* later) {
    // Turns that start afresh must not take in an infinity from before them.
    if (step == Step::AFFINE) return later[1] == V(0) ? later[0] : add(mul(later[1], value), later[0]);
    if (step == Step::MAX) return max(value, later[0]);
    if (step == Step::MIN) return min(value, later[0]);
    return step == Step::SUM ? add(value, later[0]) : mul(value, later[0]);
  }
};

// The loop SCOPE, with the addresses of its variables.
template <int SCOPE, class State>
struct Scan {
  typename State::Value* variables[State::COUNT];

  template <class At, class Body>
  GK_FN void operator()(At& at, const Index (&extents)[1], const Body& body) const {
    if constexpr (At::Hook::template scans<SCOPE>)
      at.hook.template scan<SCOPE>(at, *this, [&]() GK_INLINED { Inside<SCOPE>::call(at.point, body); });
    else
      each<SCOPE>(at, extents, body);
  }

  GK_FN void resume(const State& state) const {
#pragma unroll
    for (int i = 0; i < State::COUNT; i++) *variables[i] = state.at[i];
  }

  GK_FN State state() const {
    State state;
#pragma unroll
    for (int i = 0; i < State::COUNT; i++) state.at[i] = *variables[i];
    return state;
  }
};

// For teams of TEAM threads that are ACROSS apart. Each of a thread's `steps` becomes that of its whole team, and
// `before` gets that of the threads before it.
template <class Plan, class State, int LANES>
GK_FN void join_steps(State* steps, State (&before)[LANES]) {
  constexpr int APART = Plan::ACROSS > 32 ? Plan::ACROSS : 32, SPAN = Plan::ACROSS * Plan::TEAM;
  const u32 thread = ptx::thread();
#pragma unroll
  for (int lane = 0; lane < LANES; lane++) {
    before[lane] = State::identity();
#pragma unroll
    for (int apart = Plan::ACROSS; apart < SPAN && apart < 32; apart *= 2) {
      const State other = exchanged(steps[lane], apart);
      if (thread & apart) before[lane] = other.then(before[lane]);
      steps[lane] = thread & apart ? other.then(steps[lane]) : steps[lane].then(other);
    }
  }
  if constexpr (SPAN > APART) {
    ptx::sync_block();
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) shared_cell<Plan, State>(lane, thread) = steps[lane];
    ptx::sync_block();
    const u32 first = thread / SPAN * SPAN + thread % APART;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      State earlier = steps[lane] = State::identity();
#pragma unroll
      for (int i = 0; i < SPAN; i += APART) {
        if (first + i == thread) earlier = steps[lane];
        steps[lane] = steps[lane].then(shared_cell<Plan, State>(lane, first + i));
      }
      before[lane] = earlier.then(before[lane]);
    }
  }
}

// Takes each of `states` through the turns of a whole team. Both functions take them through this thread's own, and
// only the second makes stores.
template <class Plan, int LANES, class State, class Rehearse, class Perform>
GK_FN void share_turns(State* states, const Rehearse& rehearse, const Perform& perform) {
  if constexpr (Plan::TEAM == 1) {
    perform();
  } else {
    State reached[LANES], before[LANES];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) reached[lane] = states[lane], states[lane] = State::identity();
    rehearse();
    join_steps<Plan>(states, before);
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      const State all = states[lane];
      states[lane] = reached[lane].then(before[lane]), reached[lane] = reached[lane].then(all);
    }
    perform();
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) states[lane] = reached[lane];
  }
}

}  // namespace gk
