// The interface to a target that is not a file system, but a prefix in an object store.
//
// The shipper stages output there through a Storage, as on any target. But an object store cannot rename, so
// it publishes in a way of its own. txn/s3 implements this interface, and doc/s3-protocol.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "txn/api/transaction_options.hpp"

namespace canny {

struct Branch;
struct FileChecksum;
struct Plan;

// Describes the objects whose metadata says that one transaction has published them.
struct PublishedObjects {
  std::string id;             // This is the whole id. It is empty if there is no such object.
  std::vector<Output> files;  // These are the regular files, sorted by path.
  // With checksums, this is how many regular files the transaction had. That includes any that it left out
  // because of a conflict. Without checksums it is 0.
  uint64_t file_count = 0;
};

// An OpenTarget owns this object. Any thread may call the first three functions.
class ObjectStore : Immovable {
 public:
  virtual ~ObjectStore() = default;

  // Returns the storage that holds the hidden names. It shows none of the published objects, and its
  // descriptors mean nothing to the kernel.
  virtual Storage& staging() = 0;
  // Fills in the counters of hedges.
  virtual void add_statistics(Statistics& statistics) const = 0;
  // Says, in printable text, which endpoint, region and credentials are used.
  [[nodiscard]] virtual std::string describe() const = 0;

  // Call this before a new transaction begins. It throws an Error that names the cause if the bucket cannot
  // be used.
  //
  // A tool's input outlives its transaction. So for a tool, a sync of a staged entry does not wait, and only
  // the next sync of the manifest makes the entry durable.
  virtual void begin(WriterKind writer) = 0;

  // Says that the large file in this slot is complete, and will probably be published at this path. The store
  // may then prepare its object in the background. Any thread may call this, and it never blocks.
  virtual void prepare_object(const std::string& transaction, const std::string& slot,
                              const std::string& path) = 0;
  // Waits for that work, and begins no more.
  virtual void stop_preparing() = 0;
  // Deletes what this or an earlier process has prepared. The caller must own the manifest.
  virtual void discard_prepared(const std::string& transaction) = 0;

  // These take the place of steps 2 to 9 of run_commit(), and of finish_commit(). After an exception, the
  // state is `ready` if nothing is published. A commit that has begun to publish is never undone.
  virtual CommitReport commit(const Branch& branch, Plan changes, OnConflict on_conflict) = 0;
  // Any value but OnConflict::fail replaces the value with which the commit began.
  virtual CommitReport finish_commit(const Branch& branch, OnConflict on_conflict) = 0;

  // Reads published files, and returns one result for each path.
  virtual std::vector<FileChecksum> read_checksums(const std::vector<std::string>& paths) = 0;
  // Reads the metadata of every object in the target. `id` may be the beginning of an id. Throws a usage
  // Error if it fits several.
  virtual PublishedObjects published_by(std::string_view id) = 0;
};

}  // namespace canny
