#pragma once

#include <deque>
#include <functional>
#include <map>

#include "grammar/characters.h"
#include "grammar/numbers.h"
#include "grammar/schema.h"

namespace tetrad::grammar {

constexpr size_t kMaxProperties = 1000;
constexpr size_t kMaxPropertyNameBytes = 1000;

// Makes terms for the values that JSON Schemas allow. Call `finish` once, after all the others.
class SchemaCompiler {
 public:
  explicit SchemaCompiler(Terms& terms);

  // A document's reader lives as long as this does.
  SchemaReader& read(Json document, bool strict);

  // A JSON value of one of these types.
  Term value(SchemaReader& reader, const Schema& schema, unsigned types = kAllTypes);
  // A string as plain text: no quotes, and no escapes.
  Term raw_string(SchemaReader& reader, const Schema& schema);

  // How an object is written, for a format that does not use JSON's way.
  struct ObjectStyle {
    TextTerms& key_text;
    CharacterSet key_characters;  // of names that the schema does not list
    Term separator;
    std::function<Term(Term key, const Schema& value)> member;
  };
  Term members(SchemaReader& reader, const Shape& shape, const ObjectStyle& style);

  TextTerms& raw_text() { return raw_; }
  // What may stand between two pieces of JSON.
  Term space() const { return space_; }

  // Throws if no value can be written for `term`, once `finish` knows.
  void require_possible(Term term, const Json& schema) { required_.emplace_back(term, schema); }
  // Returns the warnings about keywords that are not enforced.
  std::vector<std::string> finish();

 private:
  struct Pending {
    SchemaReader* reader;
    Schema schema;
    unsigned types;
    Term declared;
    size_t depth;
  };

  Term shape_value(SchemaReader& reader, const Shape& shape, unsigned types);
  std::vector<Json> allowed_values(SchemaReader& reader, const Shape& shape, const std::vector<Json>& listed,
                                   unsigned types);
  Term constant(const Json& value);
  Term number(SchemaReader& reader, const Shape& shape, bool fractions);
  Term string(SchemaReader& reader, const Shape& shape, TextTerms& text);
  Term string_of(SchemaReader& reader, const Schema& schema, TextTerms& text);
  Term array(SchemaReader& reader, const Shape& shape);
  Term object(SchemaReader& reader, const Shape& shape);
  Term other_members(SchemaReader& reader, const Shape& shape, const std::vector<std::string>& names,
                     const ObjectStyle& style);
  Term quoted(Term text) { return terms_.sequence({quote_, text, quote_}); }
  Term member(Term key, Term value);
  Term bracketed(char open, Term inside, char close);

  Terms& terms_;
  TextTerms json_;
  TextTerms raw_;
  Term quote_;
  Term space_;
  Term comma_;
  std::deque<SchemaReader> readers_;
  std::map<std::pair<std::vector<const void*>, unsigned>, Term> values_;
  std::map<std::pair<std::string, const TextTerms*>, Term> patterns_;
  std::map<std::pair<Term, Term>, std::optional<Term>> intersections_;
  std::deque<Pending> pending_;
  size_t depth_ = 0;
  size_t steps_ = 0;
  std::vector<std::pair<Term, Json>> required_;
};

}  // namespace tetrad::grammar
