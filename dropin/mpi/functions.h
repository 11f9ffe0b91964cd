// The MPI functions that the drop-in stands in for. F gets each one's name, and in parentheses its parameters and its
// arguments. The types are whatever the including file has declared.
#pragma once

// NOLINTBEGIN(bugprone-macro-parentheses)
#define LIST(...) __VA_ARGS__

// X gets F, the function of ours that does the work, the blocking and the nonblocking name, the suffix `c` of the
// large-count forms, and what stands before the communicator.
#define EVEN_TRADE(X, F, body, name, iname, c, Count)                                                            \
  X(F, body, name, iname, c,                                                                                     \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count out_count, MPI_Datatype out_type, ), \
    (in, in_count, in_type, out, out_count, out_type, ))
#define EVEN_ROOTED(X, F, body, name, iname, c, Count)                                                        \
  X(F, body, name, iname, c,                                                                                  \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, Count out_count, MPI_Datatype out_type, \
     int root, ),                                                                                             \
    (in, in_count, in_type, out, out_count, out_type, root, ))
#define VARIED_GATHER(X, F, body, name, iname, c, Count, Place)                                                 \
  X(F, body, name, iname, c,                                                                                    \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts, const Place* places, \
     MPI_Datatype out_type, ),                                                                                  \
    (in, in_count, in_type, out, counts, places, out_type, ))
#define VARIED_TRADE(X, F, body, name, iname, c, Count, Place)                                        \
  X(F, body, name, iname, c,                                                                          \
    (const void* in, const Count* in_counts, const Place* in_places, MPI_Datatype in_type, void* out, \
     const Count* out_counts, const Place* out_places, MPI_Datatype out_type, ),                      \
    (in, in_counts, in_places, in_type, out, out_counts, out_places, out_type, ))

#define MOVEMENTS(X, F, c, Count, Place)                                                                         \
  EVEN_TRADE(X, F, all_gather, Allgather, Iallgather, c, Count)                                                  \
  EVEN_TRADE(X, F, all_to_all, Alltoall, Ialltoall, c, Count)                                                    \
  EVEN_ROOTED(X, F, gather, Gather, Igather, c, Count)                                                           \
  EVEN_ROOTED(X, F, scatter, Scatter, Iscatter, c, Count)                                                        \
  VARIED_GATHER(X, F, all_gatherv, Allgatherv, Iallgatherv, c, Count, Place)                                     \
  VARIED_TRADE(X, F, all_to_allv, Alltoallv, Ialltoallv, c, Count, Place)                                        \
  X(F, broadcast, Bcast, Ibcast, c, (void* data, Count count, MPI_Datatype type, int root, ),                    \
    (data, count, type, root, ))                                                                                 \
  X(F, gatherv, Gatherv, Igatherv, c,                                                                            \
    (const void* in, Count in_count, MPI_Datatype in_type, void* out, const Count* counts, const Place* places,  \
     MPI_Datatype out_type, int root, ),                                                                         \
    (in, in_count, in_type, out, counts, places, out_type, root, ))                                              \
  X(F, scatterv, Scatterv, Iscatterv, c,                                                                         \
    (const void* in, const Count* counts, const Place* places, MPI_Datatype in_type, void* out, Count out_count, \
     MPI_Datatype out_type, int root, ),                                                                         \
    (in, counts, places, in_type, out, out_count, out_type, root, ))

#define PLAIN_REDUCTION(X, F, body, name, iname, c, Count)                                             \
  X(F, body, name, iname, c, (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, ), \
    (in, out, count, type, op, ))

#define REDUCTIONS(X, F, c, Count)                                                                                     \
  PLAIN_REDUCTION(X, F, all_reduce, Allreduce, Iallreduce, c, Count)                                                   \
  PLAIN_REDUCTION(X, F, scan, Scan, Iscan, c, Count)                                                                   \
  PLAIN_REDUCTION(X, F, exscan, Exscan, Iexscan, c, Count)                                                             \
  PLAIN_REDUCTION(X, F, reduce_scatter_block, Reduce_scatter_block, Ireduce_scatter_block, c, Count)                   \
  X(F, reduce, Reduce, Ireduce, c, (const void* in, void* out, Count count, MPI_Datatype type, MPI_Op op, int root, ), \
    (in, out, count, type, op, root, ))                                                                                \
  X(F, reduce_scatter, Reduce_scatter, Ireduce_scatter, c,                                                             \
    (const void* in, void* out, const Count* counts, MPI_Datatype type, MPI_Op op, ), (in, out, counts, type, op, ))

#define BARRIERS(X, F) X(F, barrier, Barrier, Ibarrier, , (), ())

// Unisono has nothing like these. The report counts them, and a program that finds one persistent collective at run
// time expects them all.
#define FOREIGN_COLLECTIVES(X, F)                                                                              \
  X(F, leave, Alltoallw, Ialltoallw, ,                                                                         \
    (const void* in, const int* in_counts, const int* in_places, const MPI_Datatype* in_types, void* out,      \
     const int* out_counts, const int* out_places, const MPI_Datatype* out_types, ),                           \
    (in, in_counts, in_places, in_types, out, out_counts, out_places, out_types, ))                            \
  X(F, leave, Neighbor_alltoallw, Ineighbor_alltoallw, ,                                                       \
    (const void* in, const int* in_counts, const MPI_Aint* in_places, const MPI_Datatype* in_types, void* out, \
     const int* out_counts, const MPI_Aint* out_places, const MPI_Datatype* out_types, ),                      \
    (in, in_counts, in_places, in_types, out, out_counts, out_places, out_types, ))                            \
  EVEN_TRADE(X, F, leave, Neighbor_allgather, Ineighbor_allgather, , int)                                      \
  EVEN_TRADE(X, F, leave, Neighbor_alltoall, Ineighbor_alltoall, , int)                                        \
  VARIED_GATHER(X, F, leave, Neighbor_allgatherv, Ineighbor_allgatherv, , int, int)                            \
  VARIED_TRADE(X, F, leave, Neighbor_alltoallv, Ineighbor_alltoallv, , int, int)

#define PERSISTENT_FORM(F, body, name, iname, c, parameters, arguments)                    \
  F(name##_init##c, (LIST parameters MPI_Comm comm, MPI_Info info, MPI_Request * request), \
    (LIST arguments comm, info, request))

#define ALL_FORMS(F, body, name, iname, c, parameters, arguments)                                     \
  F(name##c, (LIST parameters MPI_Comm comm), (LIST arguments comm))                                  \
  F(iname##c, (LIST parameters MPI_Comm comm, MPI_Request * request), (LIST arguments comm, request)) \
  PERSISTENT_FORM(F, body, name, iname, c, parameters, arguments)

#define INT_COLLECTIVES(X, F) \
  MOVEMENTS(X, F, , int, int) REDUCTIONS(X, F, , int) BARRIERS(X, F) FOREIGN_COLLECTIVES(X, F)
#define COLLECTIVES(F) \
  INT_COLLECTIVES(ALL_FORMS, F) MOVEMENTS(ALL_FORMS, F, _c, MPI_Count, MPI_Aint) REDUCTIONS(ALL_FORMS, F, _c, MPI_Count)

#define SEND_FORMS(F, name, iname)                                                                                   \
  F(name, (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm),                        \
    (data, count, type, peer, tag, comm))                                                                            \
  F(iname, (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request), \
    (data, count, type, peer, tag, comm, request))                                                                   \
  F(name##_init,                                                                                                     \
    (const void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request),        \
    (data, count, type, peer, tag, comm, request))

#define SENDS(X, F) X(F, Send, Isend) X(F, Ssend, Issend) X(F, Bsend, Ibsend) X(F, Rsend, Irsend)

#define MESSAGES(F)                                                                                                \
  SENDS(SEND_FORMS, F)                                                                                             \
  F(Recv, (void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Status* status),        \
    (data, count, type, peer, tag, comm, status))                                                                  \
  F(Irecv, (void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request),     \
    (data, count, type, peer, tag, comm, request))                                                                 \
  F(Recv_init, (void* data, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm, MPI_Request* request), \
    (data, count, type, peer, tag, comm, request))                                                                 \
  F(Sendrecv,                                                                                                      \
    (const void* in, int in_count, MPI_Datatype in_type, int to, int in_tag, void* out, int out_count,             \
     MPI_Datatype out_type, int from, int out_tag, MPI_Comm comm, MPI_Status* status),                             \
    (in, in_count, in_type, to, in_tag, out, out_count, out_type, from, out_tag, comm, status))                    \
  F(Sendrecv_replace,                                                                                              \
    (void* data, int count, MPI_Datatype type, int to, int in_tag, int from, int out_tag, MPI_Comm comm,           \
     MPI_Status* status),                                                                                          \
    (data, count, type, to, in_tag, from, out_tag, comm, status))

#define REQUESTS(F)                                                                                                    \
  F(Start, (MPI_Request * request), (request))                                                                         \
  F(Startall, (int count, MPI_Request* requests), (count, requests))                                                   \
  F(Request_free, (MPI_Request * request), (request))                                                                  \
  F(Cancel, (MPI_Request * request), (request))                                                                        \
  F(Test, (MPI_Request * request, int* done, MPI_Status* status), (request, done, status))                             \
  F(Testall, (int count, MPI_Request* requests, int* done, MPI_Status* statuses), (count, requests, done, statuses))   \
  F(Testany, (int count, MPI_Request* requests, int* index, int* done, MPI_Status* status),                            \
    (count, requests, index, done, status))                                                                            \
  F(Testsome, (int count, MPI_Request* requests, int* found, int* indices, MPI_Status* statuses),                      \
    (count, requests, found, indices, statuses))                                                                       \
  F(Wait, (MPI_Request * request, MPI_Status * status), (request, status))                                             \
  F(Waitall, (int count, MPI_Request* requests, MPI_Status* statuses), (count, requests, statuses))                    \
  F(Waitany, (int count, MPI_Request* requests, int* index, MPI_Status* status), (count, requests, index, status))     \
  F(Waitsome, (int count, MPI_Request* requests, int* found, int* indices, MPI_Status* statuses),                      \
    (count, requests, found, indices, statuses))                                                                       \
  F(Request_get_status, (MPI_Request request, int* done, MPI_Status* status), (request, done, status))                 \
  F(Request_get_status_all, (int count, const MPI_Request* requests, int* done, MPI_Status* statuses),                 \
    (count, requests, done, statuses))                                                                                 \
  F(Request_get_status_any, (int count, const MPI_Request* requests, int* index, int* done, MPI_Status* status),       \
    (count, requests, index, done, status))                                                                            \
  F(Request_get_status_some, (int count, const MPI_Request* requests, int* found, int* indices, MPI_Status* statuses), \
    (count, requests, found, indices, statuses))

#define POLLS(F)                                                                                                  \
  F(Iprobe, (int peer, int tag, MPI_Comm comm, int* found, MPI_Status* status), (peer, tag, comm, found, status)) \
  F(Improbe, (int peer, int tag, MPI_Comm comm, int* found, MPI_Message* message, MPI_Status* status),            \
    (peer, tag, comm, found, message, status))                                                                    \
  F(Win_test, (MPI_Win window, int* done), (window, done))

#define ALL_BUT_MESSAGES(F)                                                                                  \
  COLLECTIVES(F)                                                                                             \
  REQUESTS(F)                                                                                                \
  POLLS(F)                                                                                                   \
  F(Reduce_local, (const void* left, void* right, int count, MPI_Datatype type, MPI_Op op),                  \
    (left, right, count, type, op))                                                                          \
  F(Init, (int* count, char*** arguments), (count, arguments))                                               \
  F(Init_thread, (int* count, char*** arguments, int wanted, int* given), (count, arguments, wanted, given)) \
  F(Finalize, (), ())

#define ALL_FUNCTIONS(F) ALL_BUT_MESSAGES(F) MESSAGES(F)
// NOLINTEND(bugprone-macro-parentheses)

// All that a build for one MPI exports. The first is called once, with a way to find the MPI's own functions by their
// symbols. The second takes a name such as "Allreduce", and returns null where the MPI's own function will do.
extern "C" void unisono_mpi_connect(void* (*find_underneath)(const char* symbol));
extern "C" void* unisono_mpi_find(const char* name);
