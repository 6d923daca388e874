class RecordedGraphs:
    """Stands in for CUDA graphs. Like them it replays the operations of the capture, whatever the
    Python code would do now, refuses to read a value back while capturing, and gives every replay's
    output in the same memory."""

    def __init__(self, device):
        self.graphs, self.output = {}, None

    def capture(self, function, *arrays):
        self.function = function
        self.graphs[tuple(array.shape for array in arrays)] = arrays

    def __call__(self, *arrays):
        import torch
        from torch.fx.experimental.proxy_tensor import make_fx

        graph = self.graphs[shape := tuple(array.shape for array in arrays)]
        if isinstance(graph, tuple):  # recorded on first use, since most shapes are never used
            trace = make_fx(lambda *inputs: self.function(*inputs))  # it cannot trace a method
            graph = self.graphs[shape] = trace(*map(torch.as_tensor, graph))
        if self.output is not None:
            self.output.fill_(torch.nan)
        self.output = graph(*map(torch.as_tensor, arrays))
        return self.output
