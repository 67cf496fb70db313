#include "backend/cpu/kernels.h"

#include <fmt/format.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "base/error.h"
#include "base/machine.h"
#include "base/numbers.h"
#include "base/text.h"

namespace tetrad::cpu {

size_t attention_scratch_floats(size_t rows, size_t head_dim) {
  const size_t padded = round_up(head_dim, kHeadPadding);
  return round_up(2 * kPageTokens * padded + rows * (2 * padded + 2 * kPageTokens + 1), 16);
}

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> sets;
#if defined(__x86_64__)
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) sets.push_back(&kAvx2Kernels);
#endif
  sets.push_back(&kPortableKernels);
  return sets;
}

const Kernels& chosen_kernels() {
  const std::optional<std::string> wanted = environment("TETRAD_ISA");
  std::vector<std::string_view> names;
  for (const Kernels* set : supported_kernels()) {
    if (!wanted || lower_case(trim(*wanted)) == set->name) return *set;
    names.emplace_back(set->name);
  }
  fail("TETRAD_ISA is {}, which this processor or this build cannot run; unset it or choose one of {}",
       quote(wanted.value_or("")), fmt::join(names, ", "));
}

}  // namespace tetrad::cpu
