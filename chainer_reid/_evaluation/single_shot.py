"""Single-gallery-shot CMC as its exact expectation.

With one item drawn for each gallery id, every other id precedes a match independently, with
probability equal to the fraction of its items that do. The rank is one plus the sum of those
Bernoulli variables.
"""

from __future__ import annotations

import numpy as np

from chainer_reid._core.arrays import Float64Array, IndexArray
from chainer_reid._core.jit import jit_kernel
from chainer_reid._evaluation.identity_cmc import IdentityCmc
from chainer_reid._evaluation.match_ranks import BinCounts
from chainer_reid.protocols.pair_rule import NON_MATCH

#: Probabilities below this cannot change a float64 sum of probabilities.
_NEGLIGIBLE = 1e-30


@jit_kernel
def _add_rank_probabilities(
    counts: IndexArray, group_sizes: IndexArray, probabilities: Float64Array, scratch: Float64Array
) -> float:
    """Add one query's distribution of ranks, and return its probability of rank 1."""
    preceding_counts, current_pmf, next_pmf = scratch[0], scratch[1], scratch[2]
    preceding_counts[:] = 0
    top1 = 0.0
    for match in range(len(counts)):
        offset, pmf_length = 0, 1  # current_pmf[r] is the probability that offset + r ids precede
        current_pmf[0] = 1.0
        for group in range(len(group_sizes)):
            preceding_counts[group] += counts[match, group]
            if preceding_counts[group] == 0:
                continue
            fraction = preceding_counts[group] / group_sizes[group]
            current_pmf[pmf_length] = 0.0
            skip = int(current_pmf[0] * (1 - fraction) < _NEGLIGIBLE)
            next_pmf[0] = current_pmf[0] * (1 - fraction)
            shifted, target = current_pmf[1:], next_pmf[1 - skip :]
            for r in range(pmf_length):
                target[r] = shifted[r] * (1 - fraction) + current_pmf[r] * fraction
            current_pmf, next_pmf = next_pmf, current_pmf
            offset, pmf_length = offset + skip, pmf_length + 1 - skip
            pmf_length -= current_pmf[pmf_length - 1] < _NEGLIGIBLE
        for r in range(pmf_length):
            probabilities[offset + r] += current_pmf[r] / len(counts)
        top1 += current_pmf[0] if offset == 0 else 0.0
    return top1 / len(counts)


class SingleShotCmc(IdentityCmc):
    description = "single-gallery-shot CMC"
    _is_first_bin_only = False

    def add_batch(self, batch: BinCounts) -> None:
        rule, (group_indices, group_count, _) = self._split.rule, self.groups
        scratch = np.empty((3, group_count + 2))
        gallery_indices = np.arange(len(group_indices), dtype=np.int64)
        group_sizes = np.bincount(group_indices, minlength=group_count)
        rows = self._split.query.get_original_indices(batch.query_indices)
        for row, query_index, start, stop in zip(rows, *batch[:3]):
            if start == stop:
                continue
            if not rule.depends_on_ids_only:
                classes = rule.classify_pairs(
                    np.full_like(gallery_indices, query_index), gallery_indices
                )
                group_sizes = np.bincount(
                    group_indices[classes == NON_MATCH], minlength=group_count
                )
            self.top1[row] = _add_rank_probabilities(
                batch.counts[start:stop], group_sizes, self._probabilities, scratch
            )
