#include "txn/transaction.hpp"

#include "txn/engine.hpp"

namespace canny {

Transaction::Transaction(TransactionOptions options)
    : engine_(std::make_unique<Engine>(std::move(options))) {}
Transaction::~Transaction() = default;

std::string Transaction::id() const { return engine_->id(); }
Workspace& Transaction::workspace() { return engine_->workspace(); }
Statistics Transaction::statistics() const { return engine_->statistics(); }
TransactionStatus Transaction::status() const { return engine_->status(); }
Path Transaction::saved_in() const { return engine_->saved_in(); }
std::exception_ptr Transaction::cause_of_stall() const { return engine_->cause_of_stall(); }
void Transaction::visit_outputs(const OutputVisitor& visit) const { engine_->visit_outputs(visit); }

CommitReport Transaction::commit(OnConflict on_conflict) { return engine_->commit(on_conflict); }
void Transaction::abandon_target(Rest rest) { engine_->abandon_target(rest); }
void Transaction::hold() { engine_->hold(); }
void Transaction::rollback() { engine_->rollback(); }
CommitReport Transaction::checkpoint(const OutputVisitor& visit) { return engine_->checkpoint(visit); }

}  // namespace canny
