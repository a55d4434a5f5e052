#include "trapline/explainer.hpp"

#include "run/run_state.hpp"
#include "why/session.hpp"

namespace trapline {
namespace {

run::Job why_job(std::vector<std::string> command, const ExplainOptions& options) {
    const why::Request request(command, options);
    return {
        .target = {.command = std::move(command)},
        .session = [request](run::RunLog& log, run::Controls& controls, std::optional<SuspendedChild> child) {
            why::Session(request, log, controls, std::move(*child)).run();
        }};
}

}  // namespace

Explainer::Explainer(std::vector<std::string> command, ExplainOptions options)
    : Run(std::make_unique<State>(why_job(std::move(command), options), std::move(options.on_slow_work))) {}

}  // namespace trapline
