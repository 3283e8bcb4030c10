// How a Transaction lists what its job has written. See written_files.hpp.
#include <fcntl.h>

#include <memory>

#include "txn/exec/retry.hpp"
#include "txn/publish/branch.hpp"
#include "txn/publish/target_survey.hpp"
#include "txn/scratch/local_directory.hpp"
#include "txn/shared/shared_directory.hpp"
#include "txn/ship/manifest_writer.hpp"
#include "txn/transaction.hpp"
#include "txn/tree/tree_context.hpp"
#include "txn/written_files.hpp"

namespace canny {
namespace {

std::string read_end(const auto& file, uint64_t size, uint64_t count) {
  std::string bytes(std::min(size, count), '\0');
  bytes.resize(file.read(size - bytes.size(), bytes));
  return bytes;
}

// A copy of the target's content has an old mtime, and a file that the job has only moved has a new ctime.
void visit_written_in_directory(const Branch& branch, const DirectoryRef& directory, Timestamp job_start,
                                const WrittenVisitor& visitor) {
  const auto survey = std::make_shared<TargetSurvey>(branch.target, directory);
  std::vector<size_t> written;
  for (size_t i = 1; i < survey->entries().size(); ++i) {
    const Attributes& attributes = survey->entries()[i].attributes;
    if (attributes.mode != 0 && std::min(attributes.modified, attributes.changed) >= job_start)
      written.push_back(i);
  }
  std::vector<char> is_old(std::min(written.size(), visitor.max_outputs));
  branch.target.pool().for_each(is_old.size(), [&](size_t i) {
    ignore_io_error([&] { is_old[i] = branch.target.root().at(survey->path_of(written[i])).find() ? 1 : 0; });
  });
  for (size_t i = 0; i < written.size(); ++i) {
    const SurveyedEntry& entry = survey->entries()[written[i]];
    const Attributes& attributes = entry.attributes;
    const std::string path = branch.reported_path(survey->path_of(written[i]));
    const uint64_t size = attributes.is_file() ? attributes.size : 0;
    if (i < is_old.size() && (is_old[i] == 0 || !attributes.is_directory()))
      visitor.output(
          {path, is_old[i] != 0 ? OutputKind::changed : OutputKind::added, attributes.type(), size});
    if (!attributes.is_file()) continue;
    visitor.file({path, size, attributes.modified, [survey, &entry, size](uint64_t count) {
                    return read_end(survey->open(entry.parent)->open_file(entry.name, O_RDONLY), size, count);
                  }});
  }
}

}  // namespace

void Transaction::visit_written(Timestamp job_start, const WrittenVisitor& visitor) const {
  const Branch branch{*target_, *manifest_};
  if (shared_directory_)
    return visit_written_in_directory(branch, shared_directory_->directory_ref(), job_start, visitor);
  if (local_directory_) {
    const auto directory =
        std::make_shared<const Directory>(Directory::open(Storage::real(), local_directory_->path()));
    return visit_written_in_directory(branch, directory, job_start, visitor);
  }

  const TreeLock lock(context_->tree);
  manifest_writer_->visit_outputs(with_reported_paths(visitor.output));
  context_->tree.inspect_touched([&](const Inode& inode) REQUIRES(tree_mutex) {
    if (inode.names == nullptr || inode.change.is_direct || (inode.is_old() && !inode.change.is_edited))
      return;
    const Dentry* name = inode.committed_name();
    if (name != nullptr ? name->is_placeholder : inode.names->is_placeholder) return;
    const std::string path = branch.reported_path(ChangeTree::path_of(inode));
    const uint64_t size = inode.is_file() ? inode.attributes.size : 0;
    // The manifest's writer knows only what has begun to ship.
    if (!inode.is_old() && !inode.staging.location && name != nullptr) {
      const bool replaces = name->directory->dir->removed.contains(name->text);
      visitor.output(
          {path, replaces ? OutputKind::changed : OutputKind::added, inode.attributes.type(), size});
    }
    if (!inode.is_file()) return;
    visitor.file({path, size, inode.attributes.modified, [this, id = inode.id, size](uint64_t count) {
                    return read_end(workspace_->open(id, Access::read), size, count);
                  }});
  });
}

}  // namespace canny
