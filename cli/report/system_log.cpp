#include "cli/report/system_log.hpp"

#include <syslog.h>
#include <unistd.h>

#include <future>
#include <memory>

#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "job/api/labels.hpp"
#include "job/process/account.hpp"
#include "txn/base/escape.hpp"
#include "txn/base/log.hpp"
#include "txn/base/process.hpp"

namespace canny {
namespace {

bool& is_enabled() {
  static bool value = false;
  return value;
}

// The command line is left out, because it may hold secrets.
std::string line_for(const Receipt& receipt) {
  const auto job = receipt.job.labels.find(label::slurm_job);
  return Json::document({{"id", receipt.id},
                         {"user", escape(user_name(::getuid()))},
                         {"uid", ::getuid()},
                         {"job", job != receipt.job.labels.end() ? Json(escape(job->second)) : Json()},
                         {"kind", escape(receipt.job.kind)},
                         {"outcome", name_of(receipt.outcome)},
                         {"checkpoints", receipt.checkpoints.count},
                         {"entries", receipt.statistics.entries},
                         {"removed", receipt.statistics.removed},
                         {"bytes", receipt.statistics.bytes},
                         {"waited_seconds", std::chrono::duration<double>(receipt.waited).count()},
                         {"target", escape(receipt.target.native())},
                         {"targets", targets_to_json(receipt)}})
      .dump();
}

}  // namespace

void enable_system_log() {
  is_enabled() = true;
  ::openlog("canny", LOG_PID, LOG_USER);
}

void log_to_system(const Receipt& receipt) {
  if (!is_enabled()) return;
  try {
    auto task = std::make_shared<std::packaged_task<void()>>(
        [line = line_for(receipt)] { ::syslog(LOG_INFO, "%s", line.c_str()); });
    const std::future<void> done = task->get_future();
    start_thread([task] { (*task)(); }).detach();
    done.wait_for(std::chrono::seconds(1));
  } catch (const std::exception& error) {
    log::debug("cannot write to syslog: {}", error.what());
  }
}

}  // namespace canny
