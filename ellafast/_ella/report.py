"""What can be read from an ELLA model beside its predictions."""

import dataclasses

import numpy as np

from .._facade.learned import CandidateFit, CoefficientReport, Learned
from .._input.design import Design
from .._linalg.dense import unpack
from .._store.records import WEIGHT
from .basis import Basis
from .model import EllaModel


class EllaReport(Learned):
    model: EllaModel

    def coefficients(self) -> list[CoefficientReport]:
        model = self.model
        records, thetas, codes = model.store.table("records"), model.thetas(), model.store.table("codes").copy()
        misfits = records[:, WEIGHT] * model.summarizer.distances(records, thetas)
        return [CoefficientReport(None, thetas, None, codes, misfits, None, model.L().T.copy())]

    def score_gaps(self, slot: int) -> np.ndarray:
        """Under the mean of the tasks' 2D."""
        model = self.model
        d, thetas = model.basis.d, model.thetas()
        pooled = Basis(d, 1, "cholesky", dataclasses.replace(model.settings, k=1).for_kernels(model.schema.features))
        shared, D, gaps = np.zeros(pooled.size), np.empty((d, d)), thetas - thetas[slot]
        pooled.sum_afresh(shared, model.store.table("records"), np.ones((len(thetas), 1)))
        unpack(pooled.view(shared).sums.blocks[0], D)
        return 2 * ((gaps @ D) * gaps).sum(axis=1) / len(thetas)

    def try_out(self, design: Design) -> list[CandidateFit]:
        model, summarizer = self.model, self.model.summarizer
        records, L = summarizer.summarize(design).table("records"), model.L()
        codes, ridge = model.basis.encode(L, records)[0], np.full(L.shape, (len(model.store) + 1) * model.settings.lam)
        curvatures, sums = np.array([*map(summarizer.curvature, records)]), model.basis.view(model.store.shared).sums
        return [CandidateFit(curvatures, codes, summarizer.distances(records, codes @ L), sums.blocks, ridge)]
