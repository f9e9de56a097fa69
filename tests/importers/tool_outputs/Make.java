// Writes weka.csv and weka.arff with Weka's Experimenter: java -cp weka.jar Make.java DATA.arff...
import java.beans.PropertyDescriptor;
import java.io.File;
import weka.classifiers.Classifier;
import weka.classifiers.trees.J48;
import weka.experiment.*;

public class Make {
    public static void main(String[] files) throws Exception {
        writeResults(new CSVResultListener(), "weka.csv", files);
        writeResults(new InstancesResultListener(), "weka.arff", new String[] {files[0]});
    }

    static void writeResults(CSVResultListener listener, String name, String[] files) throws Exception {
        J48 unpruned = new J48();
        unpruned.setUnpruned(true);
        Classifier[] schemes = {new weka.classifiers.rules.ZeroR(), new J48(), unpruned};
        var evaluator = new ClassifierSplitEvaluator();
        var producer = new CrossValidationResultProducer();
        producer.setNumFolds(3);
        producer.setSplitEvaluator(evaluator);
        listener.setOutputFile(new File(name));
        var experiment = new Experiment();
        experiment.setResultProducer(producer);
        experiment.setResultListener(listener);
        experiment.setRunUpper(1);
        experiment.setUsePropertyIterator(true);
        experiment.setPropertyArray(schemes);
        experiment.setPropertyPath(new PropertyNode[] {
            makeNode(evaluator, "splitEvaluator", CrossValidationResultProducer.class),
            makeNode(schemes[0], "classifier", ClassifierSplitEvaluator.class),
        });
        for (String file : files) experiment.getDatasets().addElement(new File(file));
        experiment.initialize();
        experiment.runExperiment();
        experiment.postProcess();
    }

    static PropertyNode makeNode(Object value, String property, Class<?> owner) throws Exception {
        return new PropertyNode(value, new PropertyDescriptor(property, owner), owner);
    }
}
