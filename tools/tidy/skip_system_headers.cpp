// A plugin that makes clang-tidy several times faster. Left alone, it runs every check over the
// standard library, Hana and the rest for each source file, and then discards what it found there.
#include <clang-tidy/ClangTidyCheck.h>
#include <clang-tidy/ClangTidyModule.h>
#include <clang-tidy/ClangTidyModuleRegistry.h>

#include <vector>

namespace {

using clang::ast_matchers::MatchFinder;

/// Matches the whole translation unit, which is visited first, and narrows the rest of the visit.
struct skip_system_headers : clang::tidy::ClangTidyCheck {
  using ClangTidyCheck::ClangTidyCheck;

  void registerMatchers(MatchFinder* finder) override {
    finder->addMatcher(clang::ast_matchers::translationUnitDecl(), this);
  }

  void check(const MatchFinder::MatchResult& match) override {
    std::vector<clang::Decl*> ours;
    for (clang::Decl* declaration : match.Context->getTranslationUnitDecl()->decls()) {
      const clang::SourceLocation place = declaration->getLocation();
      if (place.isValid() && !match.SourceManager->isInSystemHeader(place)) {
        ours.push_back(declaration);
      }
    }
    match.Context->setTraversalScope(ours);
  }
};

struct carina_module : clang::tidy::ClangTidyModule {
  void addCheckFactories(clang::tidy::ClangTidyCheckFactories& factories) override {
    factories.registerCheck<skip_system_headers>("carina-skip-system-headers");
  }
};

const clang::tidy::ClangTidyModuleRegistry::Add<carina_module> registration{"carina", ""};

}  // namespace
