// Prepares the job's directory so that it stands for the target: it gets the target's own attributes, and a
// copy of its content. Later this class finds what the job has changed about the directory itself.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "stagers/directory/mirror.hpp"
#include "stagers/directory/seed_listing.hpp"
#include "txn/transaction.hpp"

namespace canny::directory {

class Seed {
 public:
  // Seeds the transaction's local or shared directory. Throws SeedRefusal if the content cannot be copied in,
  // and a usage Error if new entries would not inherit what they do on the target. It also fetches all that
  // the workspace needs from the target to take new entries, so that no survey of scratch waits for a target
  // that hangs.
  Seed(Transaction& transaction, const SeedOptions& options);

  [[nodiscard]] const DirectoryRef& directory() const { return directory_; }
  // Returns true for a shared directory that needed no seeding and has had no checkpoint. It needs no survey.
  [[nodiscard]] bool is_unused() const;
  // The mirror begins with the copies.
  [[nodiscard]] Mirror& mirror() { return *mirror_; }

  // Returns true if a survey must skip this name, which is that of a log. The job does not see the log.
  [[nodiscard]] static bool is_log(const MirrorEntry& directory, const std::string& name);
  // While the job runs, a survey must skip the mount points of inputs. It must also skip a *placeholder*,
  // which is a directory that exists only for a mount point, unless the job has put something else there.
  // `path` is called only if the name is not enough to decide.
  enum class Role { output, mount_point, placeholder };
  [[nodiscard]] Role role_of(const std::string& name, const std::function<std::string()>& path) const;

  // If the job has written a file under the name of a log, appends it to the log. This writes to the target.
  // It warns of each log for which that fails, and moves such a file from the shared directory to the target.
  // Returns false if the job's directory still has the only copy of one.
  [[nodiscard]] bool append_to_logs() const;

  // Gives the target what the job has changed about the directory itself. `now` are its attributes.
  void feed_changes(const Attributes& now) const;

 private:
  void copy_in(OpenTarget& target, SeedListing& listing, SeedProgress& progress);
  void note_inputs(const SeedOptions& options, const SeedListing& listing);
  void append_to_log(const MirrorEntry& directory, const std::string& name) const;
  [[nodiscard]] bool try_to_keep(const MirrorEntry& directory, const std::string& name, size_t number) const;

  Transaction& transaction_;
  Workspace& workspace_;
  const Place place_;
  const DirectoryRef directory_;
  std::unique_ptr<Mirror> mirror_;
  // The keys are the name and the path of each entry that is no output.
  std::map<std::string, std::map<std::string, Role>> roles_;
  // The directory had these before the job started.
  Attributes attributes_;
  Xattrs xattrs_;
};

}  // namespace canny::directory
