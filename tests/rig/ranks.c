/* usage: ranks DIR shared|per-node [RANK [abort]]
 * Each rank writes DIR/rank.N. With `shared` it also writes its stripes of DIR/all by MPI-IO, and reads back
 * its neighbour's. Rank N fills them with letter N of the file DIR/letters, or of the alphabet if that is
 * missing. RANK, if given, dies once it has written, and leaves the others waiting for it. With
 * `abort` it calls MPI_Abort instead. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { stripe = 1000, stripes = 50 }; /* not a multiple of the page size, so that ranks share pages */

static void require(int condition, const char* what) {
  if (condition) return;
  perror(what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static void write_shared(const char* path, const char* letters, int rank, int size) {
  MPI_File file;
  char bytes[stripe];
  MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
  MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
  memset(bytes, letters[rank], stripe);
  for (MPI_Offset i = 0; i < stripes; ++i)
    MPI_File_write_at(file, (i * size + rank) * stripe, bytes, stripe, MPI_CHAR, MPI_STATUS_IGNORE);
  MPI_File_sync(file);
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_File_close(&file);

  const int neighbour = (rank + size / 2) % size;
  MPI_File_open(MPI_COMM_WORLD, path, MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
  MPI_File_read_at(file, (MPI_Offset)neighbour * stripe, bytes, stripe, MPI_CHAR, MPI_STATUS_IGNORE);
  require(bytes[0] == letters[neighbour] && bytes[stripe - 1] == letters[neighbour],
          "the neighbour's stripe");
  MPI_File_close(&file);
}

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  char path[4096];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  require(argc >= 3, "usage");

  snprintf(path, sizeof path, "%s/rank.%d", argv[1], rank);
  FILE* own = fopen(path, "w");
  require(own != NULL && fprintf(own, "%d of %d on %s\n", rank, size, getenv("SLURMD_NODENAME")) > 0, path);
  require(fclose(own) == 0, path);
  char letters[] = "abcdefghijklmnopqrstuvwxyz";
  snprintf(path, sizeof path, "%s/letters", argv[1]);
  FILE* input = fopen(path, "r");
  require(input == NULL || (fread(letters, 1, (size_t)size, input) == (size_t)size && fclose(input) == 0),
          path);
  snprintf(path, sizeof path, "%s/all", argv[1]);
  if (strcmp(argv[2], "shared") == 0) write_shared(path, letters, rank, size);

  if (argc > 4 && atoi(argv[3]) == rank) MPI_Abort(MPI_COMM_WORLD, 7);
  if (argc > 3 && atoi(argv[3]) == rank) raise(SIGKILL);
  MPI_Barrier(MPI_COMM_WORLD);
  return MPI_Finalize();
}
