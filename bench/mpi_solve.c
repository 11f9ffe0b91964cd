/* Solves Poisson's equation on a square with PETSc's conjugate gradients, and prints the solution's norm. */
#include <petscksp.h>

int main(int argc, char** argv) {
  const PetscInt side = 400;
  const PetscInt cells = side * side;
  PetscInt first = 0;
  PetscInt end = 0;
  PetscReal norm = 0;
  Mat matrix;
  Vec solution;
  Vec load;
  KSP solver;
  PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
  PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, cells, cells, 5, NULL, 2, NULL, &matrix));
  PetscCall(MatGetOwnershipRange(matrix, &first, &end));
  for (PetscInt row = first; row < end; ++row) {
    const PetscInt columns[] = {row, row % side != 0 ? row - 1 : -1, (row + 1) % side != 0 ? row + 1 : -1, row - side,
                                row + side < cells ? row + side : -1};
    const PetscScalar values[] = {4, -1, -1, -1, -1};
    PetscCall(MatSetValues(matrix, 1, &row, 5, columns, values, INSERT_VALUES));
  }
  PetscCall(MatAssemblyBegin(matrix, MAT_FINAL_ASSEMBLY));
  PetscCall(MatAssemblyEnd(matrix, MAT_FINAL_ASSEMBLY));
  PetscCall(MatCreateVecs(matrix, &solution, &load));
  PetscCall(VecSet(load, 1));
  PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
  PetscCall(KSPSetOperators(solver, matrix, matrix));
  PetscCall(KSPSetType(solver, KSPCG));
  PetscCall(KSPSetTolerances(solver, 1e-12, PETSC_DEFAULT, PETSC_DEFAULT, PETSC_DEFAULT));
  PetscCall(KSPSolve(solver, load, solution));
  PetscCall(VecNorm(solution, NORM_2, &norm));
  PetscCall(PetscPrintf(PETSC_COMM_WORLD, "norm %.12e\n", (double)norm));
  PetscCall(KSPDestroy(&solver));
  PetscCall(VecDestroy(&load));
  PetscCall(VecDestroy(&solution));
  PetscCall(MatDestroy(&matrix));
  return PetscFinalize();
}
