! The same calls through each Fortran binding: with -DF08, with -DMODULE, or else through mpif.h.
program bindings
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#if defined(F08)
  type(MPI_Request) :: request
#else
#if !defined(MODULE)
  include 'mpif.h'
#endif
  integer :: request
#endif
  integer :: error, rank, ranks(2)
  integer, asynchronous :: total
  integer(8) :: long
  real :: single
  double precision :: pair(2)
  complex(8) :: z
  logical :: flags(2)
  character(5) :: text

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  long = 2_8**40 + rank
  single = rank + 0.5
  pair = [3.0d0 - rank, dble(rank)]
  z = cmplx(1, rank, 8)
  flags = [.true., rank == 0]
  text = merge('hello', 'other', rank == 1)
  total = rank + 1
  call MPI_Allreduce(MPI_IN_PLACE, long, 1, MPI_INTEGER8, MPI_MAX, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, single, 1, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MINLOC, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, z, 1, MPI_DOUBLE_COMPLEX, MPI_PROD, MPI_COMM_WORLD, error)
  call MPI_Allreduce(MPI_IN_PLACE, flags, 2, MPI_LOGICAL, MPI_LAND, MPI_COMM_WORLD, error)
  call MPI_Bcast(text, 5, MPI_CHARACTER, 1, MPI_COMM_WORLD, error)
  call MPI_Allgather(rank, 1, MPI_INTEGER, ranks, 1, MPI_INTEGER, MPI_COMM_WORLD, error)
  call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, request, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Barrier(MPI_COMM_WORLD, error)
  if (long /= 2_8**40 + 1 .or. single /= 2 .or. any(pair /= [2, 1]) .or. z /= (1, 1)) error stop 'numbers'
  if (.not. flags(1) .or. flags(2) .or. text /= 'hello' .or. any(ranks /= [0, 1]) .or. total /= 3) error stop 'others'
  call MPI_Finalize(error)
end program
