// Runs one phase of a commit or of an undo, and repeats the phase after a transient failure.
#pragma once

#include <functional>

#include "txn/exec/open_target.hpp"
#include "txn/exec/retry.hpp"
#include "txn/format/manifest.hpp"
#include "txn/publish/plan_progress.hpp"

namespace canny {

enum class PhaseStart {
  first_attempt,  // No operation of the phase has happened yet.
  interrupted,    // Some operations may have happened, and only the target can tell which.
};

// A call that reports a failure may still have taken effect. So before each repetition, and before the first
// attempt at an interrupted phase, this function probes the target to bring `progress` up to date.
inline void run_phase(OpenTarget& target, const Manifest& manifest, PlanProgress& progress, PhaseStart start,
                      const std::function<void()>& phase) {
  bool must_probe = start == PhaseStart::interrupted;
  retry_transient(target.options(), [&] {
    if (must_probe) progress.probe(manifest.state());
    must_probe = true;
    phase();
  });
}

}  // namespace canny
