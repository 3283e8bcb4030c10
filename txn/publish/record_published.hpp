// Records what a commit with --keep-old has published, so that `canny undo` can tell what has changed since.
#pragma once

#include "txn/exec/open_target.hpp"
#include "txn/format/kept_files.hpp"
#include "txn/format/manifest.hpp"
#include "txn/format/plan.hpp"

namespace canny {

// Looks at the target, after the slots are gone and before the directories get their final attributes. The
// caller holds the commit lock.
Published survey_published(OpenTarget& target, const Manifest& manifest, const Plan& plan);

}  // namespace canny
