#include "mpi/transport.h"

#include <sched.h>

#include <algorithm>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "mpi/roll_call.h"

namespace unisono::dropin {
namespace {

constexpr int kNotesChannel = 1;

using Note = std::vector<char>;

// Notes are few and short, and may come when their communicator has gone. So they are copied, and whoever looks for one
// takes all out of the MPI.
struct PostOffice {
  struct Departure {
    Note note;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  void collect() {
    for (int found = 1; found != 0;) {
      MPI_Status status;
      int bytes = 0;
      require(underneath.Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, notes, &found, &status));
      if (found == 0) break;
      require(PMPI_Get_count(&status, MPI_BYTE, &bytes));
      Note note(bytes);
      require(underneath.Recv(note.data(), bytes, MPI_BYTE, status.MPI_SOURCE, status.MPI_TAG, notes, &status));
      if (const auto box = boxes.find(status.MPI_TAG); box != boxes.end()) box->second.push_back(std::move(note));
    }
    departures.remove_if([](Departure& departure) {
      int done = 0;
      require(underneath.Test(&departure.request, &done, MPI_STATUS_IGNORE));
      return done != 0;
    });
  }

  MPI_Comm data = MPI_COMM_NULL;
  MPI_Comm notes = MPI_COMM_NULL;
  std::mutex mutex;
  int last_tag = 0;
  std::map<int, std::deque<Note>> boxes;  // For each tag in use.
  std::list<Departure> departures;
};

constinit PostOffice* office = nullptr;

template <class Body>
int code_of(const Body& body) noexcept {
  try {
    body();
    return MPI_SUCCESS;
  } catch (const MpiError& error) {
    return error.code;
  } catch (const std::exception&) {
    return MPI_ERR_NO_MEM;
  }
}

}  // namespace

struct Transport::Transfer {
  enum class Kind : uint8_t { send, receive, note } kind;
  void* room = nullptr;
  int bytes = 0;
  MPI_Request request = MPI_REQUEST_NULL;
};

void Transport::open() {
  office = new PostOffice;
  for (MPI_Comm* comm : {&office->data, &office->notes}) {
    require(PMPI_Comm_dup(MPI_COMM_WORLD, comm));
    require(PMPI_Comm_set_errhandler(*comm, MPI_ERRORS_RETURN));
  }
}

// Notes are synchronous sends, so once each rank has seen its own complete, all have been received.
void Transport::drain() {
  const std::scoped_lock lock(office->mutex);
  for (; !office->departures.empty(); sched_yield()) office->collect();
  MPI_Request barrier = MPI_REQUEST_NULL;
  require(underneath.Ibarrier(office->notes, &barrier));
  for (int done = 0; done == 0; sched_yield()) {
    office->collect();
    require(underneath.Test(&barrier, &done, MPI_STATUS_IGNORE));
  }
}

void Transport::close() {
  for (MPI_Comm* comm : {&office->data, &office->notes}) require(PMPI_Comm_free(comm));
}

MPI_Comm Transport::private_world() { return office->data; }

Transport::Transport(MPI_Comm comm, std::vector<int> world_ranks)
    : world_ranks_(std::move(world_ranks)), tags_(world_ranks_.size()) {
  {
    const int highest = highest_tag();
    const std::scoped_lock lock(office->mutex);
    do {
      own_tag_ = office->last_tag = office->last_tag % highest + 1;
    } while (!office->boxes.try_emplace(own_tag_).second);
  }
  call_and_yield(underneath.Iallgather, &own_tag_, 1, MPI_INT, tags_.data(), 1, MPI_INT, comm);
}

Transport::~Transport() {
  const std::scoped_lock lock(office->mutex);
  office->boxes.erase(own_tag_);
  if (!office->departures.empty()) code_of([] { office->collect(); });
}

void Transport::send(const void* data, int bytes, int peer, int channel, Transfer& transfer) const {
  if (channel != kNotesChannel) {
    return require(
        underneath.Isend(data, bytes, MPI_BYTE, world_ranks_[peer], tags_[peer], office->data, &transfer.request));
  }
  const std::scoped_lock lock(office->mutex);
  PostOffice::Departure& departure = office->departures.emplace_back();
  departure.note.assign(static_cast<const char*>(data), static_cast<const char*>(data) + bytes);
  require(underneath.Issend(departure.note.data(), bytes, MPI_BYTE, world_ranks_[peer], tags_[peer], office->notes,
                            &departure.request));
}

void Transport::receive(int peer, Transfer& transfer) const {
  if (transfer.kind == Transfer::Kind::note) return;
  require(underneath.Irecv(transfer.room, transfer.bytes, MPI_BYTE, peer >= 0 ? world_ranks_[peer] : MPI_ANY_SOURCE,
                           own_tag_, office->data, &transfer.request));
}

bool Transport::test(Transfer& transfer) const {
  if (transfer.kind != Transfer::Kind::note) {
    int done = 0;
    require(underneath.Test(&transfer.request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }
  const std::scoped_lock lock(office->mutex);
  office->collect();
  std::deque<Note>& box = office->boxes[own_tag_];
  if (box.empty()) return false;
  std::copy_n(box.front().begin(), std::min<size_t>(box.front().size(), transfer.bytes),
              static_cast<char*>(transfer.room));
  box.pop_front();
  return true;
}

unisono_transport Transport::functions() {
  using Kind = Transfer::Kind;
  unisono_transport all{.context = this};
  all.post_send = [](const void* data, size_t bytes, int peer, int channel, void** handle, void* self) {
    return code_of([&] {
      auto transfer = std::make_unique<Transfer>(Transfer{Kind::send});
      static_cast<Transport*>(self)->send(data, int(bytes), peer, channel, *transfer);
      *handle = transfer.release();
    });
  };
  all.post_receive = [](void* room, size_t bytes, int peer, int channel, void** handle, void* self) {
    return code_of([&] {
      auto transfer =
          std::make_unique<Transfer>(Transfer{channel == kNotesChannel ? Kind::note : Kind::receive, room, int(bytes)});
      static_cast<Transport*>(self)->receive(peer, *transfer);
      *handle = transfer.release();
    });
  };
  all.test = [](void* handle, int* done, void* self) {
    auto* const transfer = static_cast<Transfer*>(handle);
    const int code = code_of([&] { *done = static_cast<Transport*>(self)->test(*transfer) ? 1 : 0; });
    if (code != MPI_SUCCESS || *done != 0) delete transfer;
    return code;
  };
  // No MPI can be relied on to cancel a send.
  all.cancel = [](void* handle, void* /*self*/) {
    const std::unique_ptr<Transfer> transfer(static_cast<Transfer*>(handle));
    if (transfer->request == MPI_REQUEST_NULL) return 0;
    if (transfer->kind == Kind::send) {
      underneath.Request_free(&transfer->request);
      return 1;
    }
    underneath.Cancel(&transfer->request);
    underneath.Wait(&transfer->request, MPI_STATUS_IGNORE);
    return 0;
  };
  return all;
}

}  // namespace unisono::dropin
