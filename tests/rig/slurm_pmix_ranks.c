// Each rank learns its number from PMIx, meets the others, and writes the size of the job to DIR/rank.NUMBER.
#include <pmix.h>
#include <stdio.h>

int main(int count, char** arguments) {
  pmix_proc_t self;
  if (count != 2 || PMIx_Init(&self, NULL, 0) != PMIX_SUCCESS) return 1;
  pmix_proc_t job = self;
  job.rank = PMIX_RANK_WILDCARD;
  pmix_value_t* size = NULL;
  if (PMIx_Get(&job, PMIX_JOB_SIZE, NULL, 0, &size) != PMIX_SUCCESS) return 2;
  if (PMIx_Fence(&job, 1, NULL, 0) != PMIX_SUCCESS) return 3;

  char path[4096];
  snprintf(path, sizeof path, "%s/rank.%u", arguments[1], self.rank);
  FILE* file = fopen(path, "w");
  if (file == NULL || fprintf(file, "%u\n", size->data.uint32) < 0 || fclose(file) != 0) return 4;
  return PMIx_Finalize(NULL, 0) == PMIX_SUCCESS ? 0 : 5;
}
