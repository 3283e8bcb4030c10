#include <fmt/format.h>

#include "cli/arguments/command.hpp"
#include "cli/help/help.hpp"
#include "cli/help/manuals.hpp"
#include "cli/settings/sources.hpp"
#include "cli/settings/table.hpp"
#include "job/text/parse.hpp"

namespace canny {
namespace {

// Escapes one line of text, so that roff does not interpret any part of it.
std::string roff_escape(std::string_view text) {
  std::string result = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\': result += "\\e"; break;
      case '-': result += "\\-"; break;
      case '\'': result += "\\(aq"; break;
      case '~': result += "\\(ti"; break;
      default: result += letter;
    }
  }
  return result;
}

std::string title(const std::string& name, int section, const std::string& summary) {
  return fmt::format(".TH {0} {1} \"\" \"canny {2}\" \"canny manual\"\n.ad l\n.nh\n.SH NAME\n{0} \\- {3}\n",
                     name, section, CANNY_VERSION, summary);
}

std::string item(const std::string& term, const std::string& meaning) {
  return fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff_escape(term), roff_escape(meaning));
}

std::string paragraphs(const std::string& text) {
  std::string result;
  for (const std::string& paragraph : split(text, '\n'))
    result += fmt::format(".PP\n{}\n", roff_escape(paragraph));
  return result;
}

std::string precedence() {
  return fmt::format(
      "Flags override CANNY_* variables, which override the user's $XDG_CONFIG_HOME/canny/canny.toml (by "
      "default in "
      "~/.config), which overrides the site's {}. The site's [limits] override all of these.",
      site_file().string());
}

std::string commented(const std::vector<Setting>& settings) {
  std::string text;
  for (const Setting& setting : settings) {
    const std::string choices =
        setting.value.find('|') == std::string::npos ? "" : " One of " + setting.value + ".";
    text += fmt::format("\n{}#{} = {}\n", wrap("# ", "# ", setting.help + "." + choices, page_width),
                        setting.name, setting.example);
  }
  return text;
}

}  // namespace

std::string main_page(const std::vector<Command>& commands) {
  std::string page = title("canny", 1, "make a batch job a transaction");
  page += ".SH SYNOPSIS\n" + roff_escape("canny COMMAND [OPTIONS] [OPERANDS]") + "\n.SH DESCRIPTION\n";
  page += paragraphs(
      "The job runs unchanged and writes at the speed of a local disk. Its output travels to shared "
      "storage in the background, hidden, and appears only if the job succeeds.\n" +
      precedence());
  page += ".SH COMMANDS\n";
  for (const Command& command : commands)
    page += item(fmt::format("canny-{}(1)", command.name), command.summary);
  page += ".SH EXIT STATUS\n" + item("0", "Committed and synced, or held by --hold.") +
          item("64", "Wrong usage or settings.") + item("65", "A bad archive or manifest.") +
          item("74", "An I/O failure. The receipt says what is kept, and where.") +
          item("75", "A conflict, or the target or the transaction is busy.") +
          paragraphs("canny run passes on a failed job's own status.");
  page += ".SH FILES\n" + item("TARGET/.canny-*", "Manifests, and output that is not yet published.") +
          item("$XDG_STATE_HOME/canny", "An index and receipts. Losing them loses no data.");
  return page + ".SH SEE ALSO\n.BR canny.toml (5)\n";
}

std::string command_page(const Command& command) {
  std::string page = title("canny-" + command.name, 1, command.summary);
  page += fmt::format(".SH SYNOPSIS\n{}\n.SH EXAMPLES\n", roff_escape(usage_of(command)));
  for (const CommandExample& example : command.examples) page += item(example.command, example.effect);
  page += ".SH DESCRIPTION\n" + paragraphs(description_of(command)) + ".SH OPTIONS\n";
  for (const CommandOption& option : all_options(command)) page += item(option_syntax(option), option.help);
  return page + ".SH SEE ALSO\n.BR canny (1),\n.BR canny.toml (5)\n";
}

std::string settings_page() {
  std::string page = title("canny.toml", 5, "settings and limits for canny") + ".SH DESCRIPTION\n";
  page += paragraphs(
      precedence() +
      "\nA size is written as 10G or 10 GiB, which count in powers of 1024, or as 10 GB. A directory "
      "may begin with ~ and may name variables; if one is unset, the line is skipped. In a variable, "
      "colons separate the items of a list.");
  page += ".SH SETTINGS\n";
  for (const Setting& setting : all_settings()) {
    page += item(fmt::format("{} = {}", setting.name, setting.example),
                 fmt::format("{}. Also {} and {}.", setting.help,
                             option_syntax({setting.name, setting.value}), setting.variable()));
  }
  page += ".SH LIMITS\n" + paragraphs("These stand under [limits], in the site's file only.");
  for (const Setting& limit : all_limits())
    page += item(fmt::format("{} = {}", limit.name, limit.example), limit.help);
  return page + ".SH SEE ALSO\n.BR canny (1)\n";
}

std::string sample_settings() {
  return wrap("# ", "# ", "Settings for canny, each with an example value. " + precedence(), page_width) +
         commented(all_settings()) +
         "\n# Only the site's file can have this section, and no user can override it.\n#[limits]\n" +
         commented(all_limits());
}

}  // namespace canny
