"""An autoencoder wired link by link, in the Veles manner: Conv, tied Deconv, GDDeconv.

As in Veles, only the decoder has a gradient unit, and that updates the shared weights itself.
"""

from jarilo import Repeater, TrainingWorkflow
from jarilo.data import fashion_mnist
from jarilo.units import Conv, Deconv, EvaluatorMSE, GDDeconv, compute_padding


class TiedAutoencoder(TrainingWorkflow):
    def create_workflow(self) -> None:
        repeater = Repeater(self).link_from(self.start_point)
        loader = self.link_loader(repeater)

        padding = compute_padding(28, 28, kx=4, ky=4, sliding=2)
        conv = Conv(self, n_kernels=3, kx=4, ky=4, sliding=2, padding=padding, include_bias=False)
        conv.link_from(loader).link_attrs(loader, ("input", "minibatch_data"))

        deconv = Deconv(self).link_from(conv).link_conv_attrs(conv)
        deconv.link_attrs(conv, "weights", ("input", "output"), ("output_shape_source", "input"))

        evaluator = EvaluatorMSE(self).link_from(deconv).link_attrs(deconv, "output")
        evaluator.link_attrs(loader, ("target", "minibatch_targets"), "target_units", "valid_rows")
        schedule = self.link_schedule(evaluator)

        gd = GDDeconv(self, need_err_input=False).link_from(schedule).link_conv_attrs(deconv)
        gd.link_attrs(deconv, "input", "weights", "hits").link_attrs(evaluator, "err_output")
        gd.learning_rate, gd.gradient_moment = self.settings.rate, self.settings.momentum
        gd.gate_skip = ~loader.training
        schedule.add_gd_unit(gd)

        decision = self.link_decision(evaluator, gd)
        snapshotter = self.link_snapshotter(decision)
        repeater.link_from(snapshotter).gate_block = decision.complete
        self.end_point.link_from(snapshotter).gate_block = ~decision.complete


def workflow(data: str | None = None) -> TiedAutoencoder:
    pictures = fashion_mnist(data).without_targets()
    return TiedAutoencoder(data=pictures, epochs=1, optimizer="sgd", lr=0.002)
