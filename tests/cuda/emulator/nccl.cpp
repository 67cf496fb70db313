// A libnccl with the transfers that the back end takes, by the real header's names. A message is a file in the folder
// that EMULATED_NCCL names. As with the real one, a send lasts until it is received, unless both are in groups that
// run at once. With EMULATED_NCCL_DROPS set, what arrives is thrown away.

#include <cuda.h>
#include <nccl.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "blocks.h"

namespace fs = std::filesystem;

// NOLINTBEGIN(readability-identifier-naming)
struct ncclComm {
  std::string id;
  int rank = 0;
  int ranks = 0;
  std::map<std::pair<int, int>, int> counts;  // of the messages from one rank to another

  fs::path file(const std::string& name) const { return fs::path(std::getenv("EMULATED_NCCL")) / (id + "-" + name); }
  fs::path next_message(int from, int to) {
    return file(std::to_string(from) + "-" + std::to_string(to) + "-" + std::to_string(counts[{from, to}]++));
  }
};

namespace {

struct Transfer {
  fs::path file;
  char* bytes;
  size_t size_bytes;
};

struct Group {
  std::vector<Transfer> sends;
  std::vector<Transfer> receives;
  cudaStream_t stream = nullptr;
};

std::unique_ptr<Group> open_group;

void wait_for(const fs::path& file, bool to_exist) {
  while (fs::exists(file) != to_exist) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void run(const Group& group) {
  for (const auto& [file, bytes, size_bytes] : group.sends) {
    const fs::path partial = file.string() + ".partial";
    std::ofstream(partial, std::ios::binary).write(bytes, static_cast<std::streamsize>(size_bytes));
    fs::rename(partial, file);
  }
  for (const auto& [file, bytes, size_bytes] : group.receives) {
    wait_for(file, true);
    if (fs::file_size(file) != size_bytes) emulator::violation("a send and its receive differ in size");
    if (std::getenv("EMULATED_NCCL_DROPS") == nullptr)
      std::ifstream(file, std::ios::binary).read(bytes, static_cast<std::streamsize>(size_bytes));
    fs::remove(file);
  }
  for (const Transfer& send : group.sends) wait_for(send.file, false);
}

ncclResult_t add(bool sends, const void* bytes, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                 cudaStream_t stream) {
  if (!open_group || type != ncclUint8 || peer < 0 || peer >= comm->ranks) return ncclInvalidArgument;
  const fs::path file = sends ? comm->next_message(comm->rank, peer) : comm->next_message(peer, comm->rank);
  (sends ? open_group->sends : open_group->receives)
      .push_back({file, static_cast<char*>(const_cast<void*>(bytes)), count});
  open_group->stream = stream;
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "unhandled system error" : "?";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::to_string(std::random_device()()).copy(id->internal, sizeof id->internal - 1);
  return std::getenv("EMULATED_NCCL") != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  *comm = new ncclComm{id.internal, rank, ranks};
  std::ofstream((*comm)->file(std::to_string(rank))) << ranks;
  for (int other = 0; other < ranks; ++other) wait_for((*comm)->file(std::to_string(other)), true);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return delete comm, ncclSuccess; }

ncclResult_t ncclGroupStart() { return open_group = std::make_unique<Group>(), ncclSuccess; }

ncclResult_t ncclGroupEnd() {
  cudaStream_t stream = open_group->stream;
  const CUresult result = cuLaunchHostFunc(
      stream, [](void* group) { run(*std::unique_ptr<Group>(static_cast<Group*>(group))); }, open_group.release());
  return result == CUDA_SUCCESS ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclSend(const void* bytes, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(true, bytes, count, type, peer, comm, stream);
}

ncclResult_t ncclRecv(void* bytes, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add(false, bytes, count, type, peer, comm, stream);
}
// NOLINTEND(readability-identifier-naming)
