#pragma once

#include "txn/storage/directory_cache.hpp"
#include "txn/target.hpp"
#include "txn/work/pool.hpp"

namespace canny {

// An open target and the workers that serve it: what every step of a transaction works with.
class Site : Immovable {
 public:
  explicit Site(Target target);
  // For a directory that was reached without its path, which a view may cover.
  Site(Target target, const Directory& root);

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const Directory& root() const { return *root_; }
  [[nodiscard]] const SharedDirectory& shared_root() const { return root_; }
  [[nodiscard]] Pool& pool() { return pool_; }
  [[nodiscard]] unsigned streams_per_file() const { return 1; }
  [[nodiscard]] const Owner& me() const { return me_; }

 private:
  const Target target_;
  const Owner me_;
  const SharedDirectory root_;
  Pool pool_;
};

}  // namespace canny
