#include "cli/report/errors.hpp"

#include "cli/report/json.hpp"
#include "cli/report/json_documents.hpp"
#include "job/api/error_report.hpp"
#include "job/text/print.hpp"

namespace canny {

int report_error(const std::exception& error, OutputFormat format) {
  const ErrorReport error_report = ErrorReport::from(error);
  print_message(describe(error_report));
  if (format == OutputFormat::json) {
    print_line(
        Json::document({{"exit_status", error_report.exit_status}, {"error", to_json(error_report)}}).dump());
  }
  return error_report.exit_status;
}

}  // namespace canny
